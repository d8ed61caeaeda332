{# The table `members`: each unit of each group. #}
SELECT group_id, unit_id, is_main,
    {%+ if not matching.has_distance %}CAST(NULL AS {{ engine.double }}) AS {% endif %}distance
FROM {{ members }}
WHERE group_id IS NOT NULL
