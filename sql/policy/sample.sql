{# The units that a classifier learns a rule from, in a seeded order. #}
{% import "macros/rules.sql" as rules %}
{% import "macros/values.sql" as values %}
SELECT draw, fold,
{% for feature in features %}
    {{ rules.code(feature) }} AS f{{ loop.index0 }},
{% endfor %}
    {{ rules.gain(1, task.scale) }} AS gain1
FROM {{ task.units }} AS units
ORDER BY draw, {{ values.sortable("unit_id"|name, task.id_kind) }}
LIMIT {{ most }}
