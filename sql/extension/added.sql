{# The memberships of the new groups, numbered after `last`. A group is kept if it was made for a
   unit that had none, and has a unit that the stored match could not have put there.
   A focal unit of a distance match has no distance. If it has a group, it takes no second. #}
WITH found AS (
    SELECT members.group_id, unit_id, members.iteration, members.is_main AND placed.group_id IS NULL AS is_main,
        {%+ if has_distance %}members.distance{% else %}CAST(NULL AS {{ engine.double }}){% endif %} AS distance,
        placed.group_id IS NULL AND (NOT was_known OR is_changed OR was_matched) AS is_fresh
    FROM {{ members }} AS members
    JOIN {{ free }} AS free USING (unit_id)
    LEFT JOIN (SELECT unit_id, group_id FROM {{ standing }} WHERE is_main) AS placed USING (unit_id)
    WHERE members.group_id IS NOT NULL{% if has_distance %} AND (members.distance IS NOT NULL OR placed.group_id IS NULL){% endif +%}
),
numbered AS (
    SELECT group_id, row_number() OVER ({{ engine.as_one("group_id"|name) }} ORDER BY group_id) AS ordinal
    FROM found
    GROUP BY group_id
    HAVING bool_or(is_main AND distance IS NULL) AND bool_or(is_fresh)
)
SELECT CAST({{ last }} + ordinal AS bigint) AS group_id, unit_id, is_main, distance, iteration
FROM found
JOIN numbered USING (group_id)
