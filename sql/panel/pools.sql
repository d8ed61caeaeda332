{# The clusters' parts, summed in a bounded number of pools. Pools are as independent as clusters,
   so they show how the periods' estimates move together. #}
SELECT cluster_id % {{ pools }} AS pool, relative_period, sum(d) AS d{% for at in outcomes %}, sum(u{{ at }}) AS u{{ at }}{% endfor +%}
FROM {{ rows }}
GROUP BY cluster_id % {{ pools }}, relative_period
