{# A table, with the text in some columns replaced by the value in that column's lookup table. #}
SELECT
{% for column in columns %}
    {%+ if column.name in lookups %}lookup{{ loop.index0 }}.meant{% else %}stored.{{ column.ref }}{% endif %} AS {{ column.ref }}
    {%- if not loop.last %},{% endif +%}
{% endfor %}
FROM {{ table }} AS stored
{% for column in columns %}
{% if column.name in lookups %}
LEFT JOIN {{ lookups[column.name] }} AS lookup{{ loop.index0 }} ON lookup{{ loop.index0 }}.written = stored.{{ column.ref }}
{% endif %}
{% endfor %}
