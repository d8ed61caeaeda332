{# Each value of a number or date column, ascending, and its number of rows. #}
{% import "macros/values.sql" as values %}
SELECT x, count(*) AS n_rows
FROM (SELECT {{ values.number(column) }} AS x FROM {{ rows }} AS source) AS numbers
WHERE x IS NOT NULL
GROUP BY x
ORDER BY x
