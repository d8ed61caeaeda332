{# Each membership with its group's number, and the comparison weight that the row gets there. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT {% if spec.overlapping %}row_id, {% endif %}unit_id, draw, treated, {{ unit.sampling(spec) }}{{ keys.coded(spec.book) }},
{% for column in carried %}
    memberships.{{ column|name }},
{% endfor %}
    is_usable, in_pool, subgroup, is_main, group_id,
    coalesce(CASE treated WHEN 1 THEN treated_weight ELSE control_weight END{% if spec.is_weighted %} * sample_weight{% endif %}, 0) AS comparison_weight
FROM {{ memberships }} AS memberships
LEFT JOIN {{ groups }} AS groups USING ({{ keys.group_words(key) }})
