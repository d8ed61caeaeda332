{# The rows that Python fits models on. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT draw, treated, y, {{ keys.coded(units.book) }}
FROM {{ units.table }}
WHERE {{ unit.usable(units) }}{% if cuts %} AND {{ unit.drawn(cuts) }}{% endif %}
