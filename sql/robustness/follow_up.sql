{# Each usable unit's time, and the place of its event among that column's levels. #}
{% import "macros/units.sql" as unit %}
{% import "macros/values.sql" as values %}
SELECT CAST({{ units.ordinal|name }} AS bigint) AS ordinal,
    {%+ if time.is_number %}{{ values.number(time) }}{% else %}{{ 0.0 }}{% endif %} AS time,
    CAST({{ values.recode(values.comparable(event.ref, event.kind), codes) }} AS {{ engine.double }}) AS event
FROM {{ units.table }} AS units
WHERE {{ unit.usable(units) }}
ORDER BY 1
