{# The first id that is NULL or repeated, if any. #}
{% import "macros/values.sql" as values %}
SELECT CASE WHEN {% if kind == "float" %}id <> 'NaN'{% else %}TRUE{% endif %} THEN id END AS id, n_rows
FROM (
    SELECT {{ values.comparable(column, kind) }} AS id, count(*) AS n_rows
    FROM {{ rows }} AS units
    GROUP BY 1
) AS ids
WHERE n_rows > 1 OR id IS NULL{% if kind == "float" %} OR id = 'NaN'{% endif +%}
ORDER BY 1 NULLS FIRST
LIMIT 1
