{# The distinct two-by-two tables of a binary outcome, with the number of groups that have each. #}
SELECT n_treated, n_control, events, treated_events, count(*) AS n_groups
FROM {{ contrasts }}
GROUP BY n_treated, n_control, events, treated_events
ORDER BY n_treated, n_control, events, treated_events
