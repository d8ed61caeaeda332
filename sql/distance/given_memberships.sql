{# Every unit, once for each given set it is in, or once with no set. #}
{% import "macros/units.sql" as unit %}
SELECT {{ unit.passed_on(units) }}, number AS g{{ key }}, iteration, is_main
FROM (
    SELECT *, {{ unit.usable(units) }} AS is_usable, {{ unit.usable(units) }} AS in_pool FROM {{ units.table }}
) AS everyone
LEFT JOIN (SELECT unit_id, number, is_main, 1 AS iteration FROM {{ members }}) AS members USING (unit_id)
