{# The clusters' parts, summed in a bounded number of pools. Pools are as independent as clusters,
   so they show how the periods' estimates move together. Stand-ins are not independent, so each
   cluster gets a sign by lot. #}
{% import "macros/values.sql" as values %}
{% set scale %}sqrt(n_units) * (1 - 2 * ({{ values.mix("cluster_id"|name, salt) }} & 1)){% endset %}
SELECT cluster_id % {{ pools }} AS pool, relative_period, sum(scale * d) AS d{% for at in outcomes %}, sum(scale * u{{ at }}) AS u{{ at }}{% endfor +%}
FROM (SELECT *, {{ scale if is_condensed else 1 }} AS scale FROM {{ rows }}) AS scaled
GROUP BY cluster_id % {{ pools }}, relative_period
