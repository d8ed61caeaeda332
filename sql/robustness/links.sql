{# The matched units of many runs, as the links of one match in which each run is a subgroup. #}
{% import "macros/keys.sql" as keys %}
SELECT unit_id, treated, y, {{ keys.coded(units.book) }},
    TRUE AS in_pool, TRUE AS is_main, 1 AS iteration, run AS part, run AS g0, centre AS g1
FROM {{ members }} AS members
JOIN {{ units.table }} AS units ON member = {{ units.place|name }}
