{# The first unit whose rows are amiss. #}
SELECT CAST(unit_id AS {{ engine.text }}) AS unit, is_repeated, adoption_varies
FROM {{ units }}
WHERE is_repeated OR adoption_varies{% if columns.cluster and not columns.candidates %} OR lacks_cluster{% endif +%}
ORDER BY unit_id
LIMIT 1
