{# For each candidate set, the units of each arm that it would newly match. #}
{% from "macros/rounds.sql" import arm_sizes, grouped %}
{% for round in rounds %}
{% if not loop.first %}
UNION ALL
{% endif %}
SELECT {{ round.ordinal }} AS ordinal, {{ arm_sizes() }}
FROM (
{{ grouped(round, apart=engine.joins_apart) }}
) AS grouped
{% endfor %}
