{# A column's levels; those with several units, and an adopter; and those whose units adopt at different times. #}
{% import "panel/macros.sql" as read %}
SELECT count(*) AS n_levels, count(CASE WHEN is_shared THEN 1 END) AS n_shared, count(CASE WHEN is_mixed THEN 1 END) AS n_mixed
FROM (
    SELECT {{ read.varies(read.key(columns.id)) }} AND count({{ columns.adopted.ref }}) > 0 AS is_shared,
        {{ read.varies(read.moment(columns.adopted)) }} AS is_mixed
    FROM {{ rows }} AS source
    WHERE {{ candidate.ref }} IS NOT NULL
    GROUP BY {{ read.key(candidate) }}
) AS levels
