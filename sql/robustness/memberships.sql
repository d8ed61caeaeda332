{# The matched units of many runs, as the memberships of one match in which each run is a subgroup. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT unit_id, draw, treated, {{ unit.responses(units) }}, {{ keys.coded(units.book) }},
    TRUE AS is_usable, TRUE AS in_pool, TRUE AS is_main, 1 AS iteration, run AS subgroup, run AS g0, centre AS g1
FROM {{ members }} AS members
JOIN {{ units.table }} AS units ON member = {{ units.ordinal|name }}
