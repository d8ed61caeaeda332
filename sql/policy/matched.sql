{# The matched units with their CATE and group, beside the columns that a rule may use. #}
SELECT units.unit_id, units.group_id, units.cate
{%- for column in features %}, source.{{ column.ref }} AS x{{ loop.index0 }}{% endfor +%}
FROM {{ units }} AS units
JOIN {{ source }} AS source USING (unit_id)
WHERE units.status = 'matched'
