{# Every unit, once for each old or new group that it is in, or once with no group. The last part
   of a group's key is its number. A unit that has lost its main group takes its first other one. #}
{% import "macros/units.sql" as unit %}
WITH listed AS (
    SELECT * FROM {{ standing }}
{% if added %}
    UNION ALL
    SELECT * FROM {{ added }}
{% endif %}
),
memberships AS (
    SELECT unit_id, group_id, distance, CAST(iteration AS integer) AS iteration,
        {%+ if overlapping %}row_number() OVER (PARTITION BY unit_id ORDER BY is_main DESC, group_id) = 1 AS {% endif %}is_main
    FROM listed
),
everyone AS (
    SELECT *, {% if not has_distance %}{{ unit.usable(units) }} AS is_usable, {% endif %}can_match AS in_pool
    FROM {{ compared }}
)
SELECT {{ unit.passed_on(units) }},
{% for word in units.book.words %}
    k{{ word }} & {{ engine.item(masks[word]|array("bigint"), "iteration"|name) }} AS g{{ word }},
{% endfor %}
    group_id AS g{{ units.book.words|length }}, iteration, is_main, was_known
    {%- if has_distance %}, score, distance, is_trimmed{% endif +%}
FROM everyone
LEFT JOIN memberships USING (unit_id)
