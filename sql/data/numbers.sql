{# Some rows of number and date columns: those with the lowest draws, or without `draw` any. #}
{% import "macros/values.sql" as values %}
SELECT
{% for column in columns %}
    {{ values.number(column) }} AS x{{ loop.index0 }}{% if not loop.last %},{% endif +%}
{% endfor %}
FROM (
    SELECT * FROM {{ rows }} AS source
{% if draw %}
    ORDER BY {{ values.draw(draw.id, draw.salt) }}, {{ values.sortable(draw.id.ref, draw.id.kind) }}
{% endif %}
    LIMIT {{ most }}
) AS source
