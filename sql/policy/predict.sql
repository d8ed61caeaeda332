{# Each row's action: in the order of the ids if there are any, else as the rows come. #}
{% import "macros/rules.sql" as rules %}
{% import "macros/values.sql" as values %}
SELECT {% if id %}{{ id.ref }} AS unit_id, {% endif %}{{ rules.action(rule, columns, actions) }} AS action
FROM {{ rows }} AS source
{% if id %}
ORDER BY {{ values.sortable(id.ref, id.kind) }}
{% endif %}
