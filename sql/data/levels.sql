{# Every value of each categorical column, with its number of rows. One scan counts the
   combinations of a team of columns, and each column's own counts are sums of those. #}
{% import "macros/values.sql" as values %}
{% from "macros/rows.sql" import listed %}
{% for team, rows in teams %}
SELECT place,
    CASE place{% for place in team %} WHEN {{ place }} THEN {{ values.as_text(("v" ~ place)|name) }}{% endfor %} END AS text,
    CAST(sum(n_rows) AS bigint) AS n_rows
FROM (
    SELECT {% for place in team %}{{ values.category(categories[place]) }} AS v{{ place }}, {% endfor %}count(*) AS n_rows
    FROM {{ rows }} AS source
    GROUP BY {% for place in team %}{{ loop.index }}{% if not loop.last %}, {% endif %}{% endfor +%}
) AS combinations
CROSS JOIN {{ listed(team|batch(1)|list) }} AS places
GROUP BY 1, 2
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
