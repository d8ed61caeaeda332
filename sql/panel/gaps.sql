{# For each cohort and history, the adopters, and how their features differ from their controls'. #}
SELECT cohort, history, CAST(sum(treated) AS bigint) AS n
{%- for x in features %},
    coalesce(
        avg(CASE WHEN treated = 1 THEN x{{ x }} END) - sum(CASE WHEN treated = 0 THEN weight * x{{ x }} END)
            / sum(CASE WHEN treated = 0 AND x{{ x }} IS NOT NULL THEN weight END), 0
    ) AS x{{ x }}
{%- endfor +%}
FROM {{ members }} AS members
GROUP BY cohort, history
