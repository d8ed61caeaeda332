{# A query's rows, with its columns in other types. #}
SELECT
{% for column, type in types.items() %}
    CAST({{ column|name }} AS {{ type }}) AS {{ column|name }}{% if not loop.last %},{% endif +%}
{% endfor %}
FROM ({{ select }}) AS source
