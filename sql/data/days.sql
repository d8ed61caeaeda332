{# The days on which a date column has a row, counted from 1970 in UTC. #}
{% import "macros/values.sql" as values %}
SELECT DISTINCT CAST(floor(x / 86400) AS bigint) AS day_number
FROM (SELECT {{ values.number(column) }} AS x FROM {{ rows }} AS source) AS numbers
WHERE x IS NOT NULL
