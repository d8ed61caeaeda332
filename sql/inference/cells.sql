{# Each distinct outcome of each group whose outcomes differ, with its units. #}
SELECT group_id, outcome, count(*) AS n_units, count(CASE WHEN treated THEN 1 END) AS n_treated
FROM {{ units }} AS units
WHERE group_id IN (SELECT group_id FROM {{ contrasts }} WHERE varies)
GROUP BY group_id, outcome
ORDER BY group_id, outcome
{% if most %}
LIMIT {{ most + 1 }}
{% endif %}
