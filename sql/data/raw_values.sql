{# A feature's distinct values, up to a limit: NULL first, then any that is infinite. #}
{% import "macros/rules.sql" as rules %}
{% set is_number = column.is_number or column.is_time %}
SELECT value
FROM (
    SELECT DISTINCT {{ rules.found(column) }} AS value
    FROM (
        SELECT {% if is_number %}{{ column.ref }}{% else %}{{ rules.value(column) }}{% endif %} AS {{ column.ref }}
        FROM {{ rows }} AS source
        GROUP BY 1
    ) AS own
) AS seen
ORDER BY {% if is_number %}abs(value){% else %}value{% endif %} DESC NULLS FIRST
LIMIT {{ most }}
