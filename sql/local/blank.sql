{# No rows, and a column of each type. #}
SELECT
{% for column, type in types.items() %}
    CAST(NULL AS {{ type }}) AS {{ column }}{% if not loop.last %},{% endif +%}
{% endfor %}
LIMIT 0
