{# One group's risk difference for each class of the outcome. #}
SELECT outcome,
    sum(CASE WHEN treated THEN {{ 1.0 }} / n_treated ELSE {{ -1.0 }} / n_control END) AS cate
FROM {{ tables.members }} AS members
JOIN {{ tables.groups }} AS groups USING (group_id)
JOIN (SELECT unit_id, treated, outcome FROM {{ tables.units }}) AS units USING (unit_id)
WHERE group_id = {{ group_id }}
GROUP BY outcome
