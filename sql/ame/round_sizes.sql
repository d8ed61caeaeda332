{# The units of each arm whose main group is of each round. #}
SELECT iteration, CAST(sum(treated) AS bigint) AS n_treated, CAST(sum(1 - treated) AS bigint) AS n_control
FROM {{ members }}
WHERE is_main AND group_id IS NOT NULL
GROUP BY iteration
