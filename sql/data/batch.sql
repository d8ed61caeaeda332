{# The usable units, in `count` batches for a model in Python to score. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT draw % {{ count }} AS batch,
    CAST({{ units.ordinal|name }} AS bigint) AS ordinal, draw, treated, y, {{ keys.coded(units.book) }}
FROM {{ units.table }}
WHERE {{ unit.usable(units) }}
ORDER BY 1
