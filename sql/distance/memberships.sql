{# Every unit, once for each group it is in, or once with no group.
   A group is a centre with its members. A unit's main group is its own, or else its first. #}
{% import "macros/units.sql" as unit %}
WITH memberships AS (
    SELECT centre, member, distance FROM {{ pairs }}
    UNION ALL
    SELECT centre, centre, NULL FROM {{ pairs }} GROUP BY centre
),
ranked AS (
    SELECT *, 1 AS iteration,
{% if overlapping %}
        row_number() OVER (PARTITION BY member ORDER BY centre <> member, centre) = 1 AS is_main
{% else %}
        TRUE AS is_main
{% endif %}
    FROM memberships
)
SELECT {{ unit.passed_on(units) }},
{% for mask in masks %}
{% if mask %}
    k{{ loop.index0 }} & {{ mask }} AS g{{ loop.index0 }},
{% endif %}
{% endfor %}
    centre AS g{{ masks|length }}, iteration, is_main, score, distance, is_trimmed
FROM (
    SELECT *, is_usable AS in_pool FROM (
{{ scored }}
    ) AS scored
) AS everyone
LEFT JOIN ranked ON member = place
