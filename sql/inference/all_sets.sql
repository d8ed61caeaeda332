{# The units of every given set, unweighted. A set that lacks an arm gets a negative number. #}
SELECT unit_id, coalesce(group_id, -{{ number }}) AS group_id, outcome, treated, status, {{ 1.0 }} AS weight
FROM {{ units }}
WHERE coalesce(group_id, {{ number }}) IS NOT NULL
