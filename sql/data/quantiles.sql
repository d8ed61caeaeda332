{# The exact cut points of n left-closed bins of equal size. #}
{% import "macros/values.sql" as values %}
WITH ranked AS (
    SELECT x, row_number() OVER (ORDER BY x) - 1 AS below, count(*) OVER () AS total
    FROM (SELECT {{ values.number(x) }} AS x FROM {{ rows }} AS source) AS numbers
    WHERE x IS NOT NULL
)
-- A value opens a bin where below * n reaches another multiple of the total.
SELECT x AS cut
FROM ranked
WHERE (below > 0 OR total = 1) AND (below * {{ n }}) % total < {{ n }}
