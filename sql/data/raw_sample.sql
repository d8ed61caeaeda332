{# Units for the models in Python: all of them, or with `cuts` a seeded sample of each arm. #}
{% import "macros/rules.sql" as rules %}
{% import "macros/values.sql" as values %}
SELECT row_index, fold, arm,{% if cuts and units.columns.cluster %} cluster_id,{% endif +%}
{% for feature in features %}
    {{ rules.code(feature) }} AS f{{ loop.index0 }},
{% endfor %}
{% if cuts and units.columns.propensity %}
{% for arm in units.arms %}
    e{{ loop.index0 }},
{% endfor %}
{% endif %}
    y
FROM {{ rows }} AS units
{% if cuts %}
WHERE draw <= ({{ cuts|array("bigint") }})[arm + 1]
ORDER BY draw, {{ values.sortable("unit_id"|name, units.columns.id.kind) }}
{% endif %}
