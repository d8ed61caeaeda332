{# The source's rows that were matched, with their main group and weight. #}
SELECT
{% for column in columns %}
    source.{{ column.ref }} AS {{ names[loop.index0]|name }},
{% endfor %}
    units.group_id,
    units.weight
FROM {{ rows }} AS source
JOIN {{ units }} AS units ON units.unit_id = source.{{ id.ref }}
WHERE units.status = 'matched'
{% if in_order %}
ORDER BY units.unit_id{% if id.kind == "text" %} {{ engine.bytewise }}{% endif +%}
{% endif %}
