{# The mean and variance of the matched units' outcomes. #}
SELECT avg(y) AS mean, var_pop(y) AS variance FROM {{ rows }} WHERE group_id IS NOT NULL
