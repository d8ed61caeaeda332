{# The members of a unit's main group, or of all its groups. #}
{% import "macros/values.sql" as values %}
SELECT group_id, groups.iteration, unit_id, treated, outcome, is_main, distance, covariates
FROM {{ tables.members }} AS members
JOIN {{ tables.groups }} AS groups USING (group_id)
JOIN (SELECT unit_id, treated, outcome FROM {{ tables.units }}) AS units USING (unit_id)
WHERE group_id IN (
    SELECT group_id FROM {{ tables.members }}
    WHERE {{ values.is_id(id, kind) }}{% if not all %} AND is_main{% endif +%}
)
ORDER BY group_id, {{ values.sortable("unit_id"|name, kind) }}
