{# Units for the models in Python: all of them, or with `cuts` a seeded sample of each arm. #}
{% import "macros/rules.sql" as rules %}
{% import "macros/values.sql" as values %}
SELECT place, fold, arm,
{% for feature in features %}
    {{ rules.code(feature) }} AS f{{ loop.index0 }},
{% endfor %}
    y
FROM {{ rows }} AS units
{% if cuts %}
WHERE draw <= ({{ cuts|array("bigint") }})[arm + 1]
ORDER BY draw, {{ values.sortable("unit_id"|name, id_kind) }}
{% endif %}
