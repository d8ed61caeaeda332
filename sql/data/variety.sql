{# How many values each categorical column has in a few rows. #}
{% import "macros/values.sql" as values %}
{% from "macros/rows.sql" import listed %}
SELECT ordinal, count(*) AS n_levels
FROM (
    SELECT ordinal, CASE ordinal
{% for category in categories %}
        WHEN {{ loop.index0 }} THEN CAST({{ values.category(category) }} AS {{ engine.text }})
{% endfor %}
    END AS text
    FROM (SELECT * FROM {{ rows }} AS source LIMIT 100) AS source
    CROSS JOIN {{ listed(range(categories|length)|batch(1)|list) }} AS ordinals
    GROUP BY 1, 2
) AS seen
GROUP BY ordinal
ORDER BY ordinal
