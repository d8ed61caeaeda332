{# Every unit, once for each given set it is in, or once with no set. With `one_arm`, that column
   numbers the sets that lack an arm. #}
{% import "macros/units.sql" as unit %}
SELECT {{ unit.passed_on(units) }}, number AS g{{ key }}, iteration, is_main
FROM (
    SELECT *, {{ unit.usable(units) }} AS is_usable, {{ unit.usable(units) }} AS in_pool FROM {{ units.table }}
) AS everyone
LEFT JOIN (SELECT unit_id, number, is_main, 1 AS iteration FROM {{ members }}) AS members USING (unit_id)
{% if one_arm %}
LEFT JOIN (
    SELECT DISTINCT unit_id, CAST(dense_rank() OVER (ORDER BY label) AS bigint) AS {{ one_arm.ref }}
    FROM {{ listed }}
    WHERE is_usable AND label IN (
        SELECT label FROM {{ listed }} WHERE is_usable GROUP BY label HAVING min(treated) = max(treated)
    )
) AS one_arm USING (unit_id)
{% endif %}
