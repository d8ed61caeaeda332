{# Units that share a fold and every feature, as one row with their summed gains. #}
{% import "macros/rules.sql" as rules %}
SELECT fold,
{% for feature in features %}
    {{ rules.code(feature) }} AS f{{ loop.index0 }},
{% endfor %}
{% for action in range(1, task.actions|length) %}
    sum({{ rules.gain(action, task.scale) }}) AS gain{{ action }},
{% endfor %}
    count(*) AS n_units
FROM {{ task.units }} AS units
GROUP BY 1{% for feature in features %}, {{ loop.index + 1 }}{% endfor %}
