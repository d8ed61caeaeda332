{# The rows that Python fits models on. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT draw, treated, {{ unit.responses(units) }}, {{ keys.coded(units.book) }}
FROM {{ units.table }}
WHERE {{ unit.usable(units) }}{% if cuts %} AND {{ unit.drawn(cuts, unit.holdout_draw(units) if is_holdout else "draw"|name) }}{% endif %}
