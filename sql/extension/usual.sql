{# The most common code of a covariate among the units of the stored match. #}
{% import "macros/keys.sql" as keys %}
SELECT {{ keys.field(covariate) }} AS code
FROM {{ units.table }}
WHERE unit_id IN (SELECT unit_id FROM {{ tables.units }})
GROUP BY 1
ORDER BY count(*) DESC, 1
LIMIT 1
