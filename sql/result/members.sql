{# The table `members`: each unit of each group. #}
SELECT group_id, unit_id, is_main, CAST(NULL AS double precision) AS distance
FROM {{ links }}
WHERE group_id IS NOT NULL
