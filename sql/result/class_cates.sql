{# The estimates of a unit's main group. #}
{% import "macros/values.sql" as values %}
SELECT groups.*
FROM {{ members }} AS members
JOIN {{ groups }} AS groups USING (group_id)
WHERE is_main AND {{ values.is_id(id, kind) }}
