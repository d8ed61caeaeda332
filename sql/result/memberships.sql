{# The memberships of a stored match. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% import "macros/values.sql" as read %}
WITH units AS (
    SELECT unit_id, CASE WHEN treated THEN 1 ELSE 0 END AS treated,{% if spec.is_weighted %} sample_weight,{% endif +%}
{% if outcome.classes %}
        {{ engine.ordinal_among("outcome"|name, outcome.classes) }} - 1 AS y
{% else %}
        outcome AS y
{% endif %}
    FROM {{ tables.units }}
),
memberships AS (
    SELECT unit_id, group_id, is_main, iteration
    FROM {{ tables.members }} AS members
    JOIN {{ tables.groups }} AS groups USING (group_id)
)
SELECT unit_id AS row_id, unit_id, coalesce({{ read.draw(id, salt) }}, 0) AS draw, treated, y,
    {{ keys.coded(spec.book) }}, {{ unit.sampling(spec) }}TRUE AS is_usable, TRUE AS in_pool, iteration, is_main,
    group_id AS g0, 0 AS subgroup
FROM units
JOIN {{ tables.codes }} AS codes USING (unit_id)
LEFT JOIN memberships USING (unit_id)
