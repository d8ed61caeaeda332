{# The stored memberships that stand. With `has_losses`, some units have vanished or changed: they
   leave their groups, and a group that is left with one arm is dissolved. #}
{% set memberships %}
SELECT group_id, unit_id, is_main, distance, iteration
FROM {{ tables.members }} AS members
JOIN {{ tables.groups }} AS groups USING (group_id)
{%- endset %}
{% if has_losses %}
SELECT group_id, unit_id, is_main, distance, iteration
FROM (
    SELECT memberships.*,
        min(treated) OVER (PARTITION BY group_id) < max(treated) OVER (PARTITION BY group_id) AS has_both_arms
    FROM (
{{ memberships }}
    ) AS memberships
    JOIN {{ compared }} AS compared USING (unit_id)
    WHERE NOT is_changed
) AS remaining
WHERE has_both_arms
{% else %}
{{ memberships }}
{% endif %}
