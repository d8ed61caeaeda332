{# The kinds of unit, and the units whose covariates change. #}
{% import "panel/macros.sql" as read %}
SELECT count(*) AS n_kinds, coalesce(sum(n_changing), 0) AS n_changing
FROM (
    SELECT count(CASE WHEN is_changing THEN 1 END) AS n_changing
    FROM {{ paths }}
    GROUP BY {{ read.kind(covariates) }}
) AS kinds
