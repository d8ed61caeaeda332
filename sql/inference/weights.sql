{# Is any unit in several groups, and do the matched units' weights differ? #}
SELECT max(n_groups) > 1 AS is_overlapping, max(weight) - min(weight) < {{ 1e-9 }} AS is_even
FROM {{ units }}
WHERE status = 'matched'
