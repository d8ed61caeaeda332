{# The rows of each arm. #}
SELECT count(*) - coalesce(sum(treated), 0) AS n_control, coalesce(sum(treated), 0) AS n_treated
FROM {{ rows }}
