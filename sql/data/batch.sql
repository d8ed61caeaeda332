{# One of `count` batches of the usable units, for a model in Python to score. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT CAST({{ units.place|name }} AS bigint) AS place, draw, treated, y, {{ keys.coded(units.book) }}
FROM {{ units.table }}
WHERE {{ unit.usable(units) }} AND draw % {{ count }} = {{ batch }}
