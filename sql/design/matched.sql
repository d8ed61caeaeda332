{# Each arm's rows in a group, and the mean and variance of their outcomes. #}
SELECT count(CASE WHEN treated = 0 THEN 1 END) AS control, count(CASE WHEN treated = 1 THEN 1 END) AS treated,
    avg(y) AS mean, var_pop(y) AS variance
FROM {{ rows }}
WHERE group_id IS NOT NULL
