{# Every value of each categorical column, with its number of rows. #}
{% import "macros/values.sql" as values %}
{% for category in categories %}
SELECT {{ loop.index0 }} AS place, {{ values.as_text("value"|name) }} AS text, n_rows
FROM (
    SELECT {{ values.category(category) }} AS value, count(*) AS n_rows
    FROM {{ rows }} AS source
    GROUP BY 1
) AS counted
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
