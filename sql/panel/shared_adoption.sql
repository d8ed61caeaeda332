{# A column's levels; those with several units, and an adopter; and those whose units adopt in different periods. #}
{% import "panel/macros.sql" as read %}
SELECT count(*) AS n_levels, count(CASE WHEN is_shared THEN 1 END) AS n_shared, count(CASE WHEN is_mixed THEN 1 END) AS n_mixed
FROM (
    SELECT {{ read.varies("unit_id"|name) }} AND min(period) < {{ size }} AS is_shared,
        min(period) < max(coalesce(period, {{ size }})) AS is_mixed
    FROM (
        SELECT {{ read.key(columns.id) }} AS unit_id, {{ read.key(candidate) }} AS level, {{ read.moment(columns.adopted) }} AS adoption
        FROM {{ rows }} AS source
    ) AS source
    LEFT JOIN {{ adoptions }} AS adoptions ON moment = adoption
    WHERE level IS NOT NULL
    GROUP BY level
) AS levels
