{# For each arm, the highest of the lowest draws. #}
{% import "macros/units.sql" as unit %}
{% macro cut(treated) %}
    SELECT max(draw) FROM (
        SELECT draw FROM {{ units.table }}
        WHERE treated = {{ treated }} AND {{ unit.usable(units) }}
        ORDER BY draw
        LIMIT {{ sizes[treated] }}
    ) AS lowest
{% endmacro %}
SELECT (
{{ cut(0) }}) AS control, (
{{ cut(1) }}) AS treated
