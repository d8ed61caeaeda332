{# Every value of each categorical column, with its number of rows. One scan counts the
   combinations of a team of columns, and each column's own counts are sums of those. #}
{% import "macros/values.sql" as values %}
{% from "macros/rows.sql" import listed %}
{% for team, rows in teams %}
SELECT ordinal,
    CASE ordinal{% for ordinal in team %} WHEN {{ ordinal }} THEN {{ values.as_text(("v" ~ ordinal)|name) }}{% endfor %} END AS text,
    CAST(sum(n_rows) AS bigint) AS n_rows
FROM (
    SELECT {% for ordinal in team %}{{ values.category(categories[ordinal]) }} AS v{{ ordinal }}, {% endfor %}count(*) AS n_rows
    FROM {{ rows }} AS source
    GROUP BY {% for ordinal in team %}{{ loop.index }}{% if not loop.last %}, {% endif %}{% endfor +%}
) AS combinations
CROSS JOIN {{ listed(team|batch(1)|list) }} AS ordinals
GROUP BY 1, 2
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
