{# The range, mean and SD of the groups' CATEs, over the matched units of some arms. #}
SELECT min(cate) AS low, max(cate) AS high, avg(cate) AS mean, stddev_pop(cate) AS sd
FROM {{ tables.units }}
WHERE cate IS NOT NULL AND treated IN ({{ arms[0] }}, {{ arms[-1] }})
