{# How many units each arm has at each value of a covariate. #}
{% import "macros/rules.sql" as rules %}
SELECT {{ rules.code(feature) }} AS level, arm, n
FROM (
    SELECT {{ feature.column.ref }}, arm, count(*) AS n FROM {{ rows }} AS units GROUP BY 1, 2
) AS counted
