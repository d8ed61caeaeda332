{# Every unit, once for each group it is in, or once with no group.
   A group is known by its centre. Its focal units have no distance, and it is their main group.
   Any other unit's main group is its first. #}
{% import "macros/units.sql" as unit %}
WITH memberships AS (
{% if keeps_ties %}
    SELECT centre, member, CASE WHEN n_pairs = 0 THEN distance END AS distance FROM {{ pairs }}
{% else %}
    SELECT centre, member, distance FROM {{ pairs }}
    UNION ALL
    SELECT centre, centre, NULL FROM {{ pairs }} GROUP BY centre
{% endif %}
),
ranked AS (
    SELECT *, 1 AS iteration,
{% if overlapping %}
        row_number() OVER (PARTITION BY member ORDER BY distance IS NOT NULL, centre) = 1 AS is_main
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
LEFT JOIN ranked ON member = ordinal
