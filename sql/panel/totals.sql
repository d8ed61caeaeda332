{# For each cohort and period, sums over its adopters: of the gaps to their controls in change and
   in level, of their own outcomes, and of their controls' mean outcomes. #}
SELECT cohort, relative_period, CAST(sum(n1) AS bigint) AS n1
{%- for at in outcomes %},
    sum(n1 * (change{{ at }}_1 - change{{ at }}_0)) AS change{{ at }},
    sum(n1 * (level{{ at }}_1 - level{{ at }}_0)) AS level{{ at }},
    sum(n1 * y{{ at }}_1) AS treated{{ at }},
    sum(n1 * y{{ at }}_0) AS matched{{ at }}
{%- endfor +%}
FROM {{ cells }}
GROUP BY cohort, relative_period
