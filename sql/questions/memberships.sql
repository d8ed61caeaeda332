{# The memberships of a stored match, with each group split by segment or by iteration. Where a
   segment has only one arm in a group, it borrows the group's other arm. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% macro columns(subgroup, is_main) %}
    unit_id AS row_id, unit_id, draw, treated, y, {{ unit.sampling(spec) }}{{ keys.coded(book) }}, segment AS k{{ book.words|length }},
{% for name in further %}
{% set top, bottom, typical = gaps.get(name, (none, none, none)) %}
    {%+ if top %}{{ top|name }} - {{ typical }} * {{ bottom|name }} AS {% endif %}{{ name|name }},
{% endfor %}
    TRUE AS is_usable, in_pool, iteration, {{ is_main }} AS is_main,
    group_id AS g0, {{ subgroup }} AS g1, {{ subgroup }} AS subgroup
{%- endmacro %}
WITH units AS (
    SELECT * FROM {{ rows }} WHERE {% for name in needed %}{{ name|name }} IS NOT NULL AND {% endfor %}TRUE
),
memberships AS (
{% if overlapping %}
    SELECT unit_id, group_id, is_main, iteration
    FROM {{ tables.members }} AS members
    JOIN {{ tables.groups }} AS groups USING (group_id)
{% else %}
    SELECT unit_id, group_id, TRUE AS is_main, iteration FROM {{ tables.units }} WHERE group_id IS NOT NULL
{% endif %}
)
SELECT
{{ columns("coalesce(iteration, 0)"|safe if by_iteration else "segment"|name, "is_main"|name) }}
FROM units
LEFT JOIN memberships USING (unit_id)
{% if borrowers %}
UNION ALL
SELECT
{{ columns("borrowers.subgroup"|safe, false) }}
FROM units
JOIN memberships USING (unit_id)
JOIN {{ borrowers }} AS borrowers USING (group_id)
WHERE treated <> arm
{% endif %}
