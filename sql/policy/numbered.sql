{# The rows of a table without an id, numbered in the order of their values. #}
{% import "macros/rules.sql" as rules %}
SELECT *, row_number() OVER (ORDER BY
{% for column in columns %}
    {{ rules.value(column) }} NULLS LAST{% if not loop.last %},{% endif +%}
{% endfor %}
) AS {{ id.ref }}
FROM {{ rows }} AS source
