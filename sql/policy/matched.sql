{# The matched units with their CATE and group, beside the columns that a rule may use: the
   `source`'s, or else those that were kept. #}
SELECT units.unit_id, units.group_id, units.cate
{%- for column in features %}, {% if source %}source{% else %}units{% endif %}.{{ column.ref }} AS x{{ loop.index0 }}{% endfor +%}
FROM {{ units }} AS units
{% if source %}
JOIN {{ source }} AS source USING (unit_id)
{% endif %}
WHERE units.status = 'matched'
