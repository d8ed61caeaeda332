{# For each arm, the highest of the lowest draws. #}
{% import "macros/units.sql" as unit %}
{% macro cut(treated) %}
    SELECT max(draw) FROM (
        SELECT {{ unit.holdout_draw(units) }} AS draw FROM {{ units.table }}
        WHERE treated = {{ treated }} AND {{ unit.usable(units) }}
        ORDER BY 1
        LIMIT {{ sizes[treated] }}
    ) AS lowest
{% endmacro %}
SELECT (
{{ cut(0) }}) AS control, (
{{ cut(1) }}) AS treated
