{# For each candidate set, the units of each arm that it would newly match. #}
{% from "macros/rounds.sql" import arm_sizes, grouped %}
{% for round in rounds %}
SELECT {{ loop.index0 }} AS place, {{ arm_sizes() }}
FROM (
{{ grouped(round) }}
) AS grouped
{% if round.replace %}
WHERE is_new
{% endif %}
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
