{# Each listed membership, with the unit that it names, if there is one. #}
{% import "macros/units.sql" as unit %}
{% import "macros/values.sql" as values %}
{% macro joinable(column) %}
{% if member.is_number and id.is_number %}{{ column.ref }}
{%- else %}{{ values.as_text(values.comparable(column.ref, column.kind)) }}
{%- endif %}
{% endmacro %}
WITH given AS (
    SELECT {{ values.comparable(group.ref, group.kind) }} AS label, {{ joinable(member) }} AS given_id,
        {%+ if main %}coalesce(lower(trim(CAST({{ main.ref }} AS {{ engine.text }}))) IN ('1', '1.0', 'true', 't', 'yes', 'y'), FALSE){% else %}FALSE{% endif %} AS is_marked
    FROM {{ rows }} AS source
    WHERE {% if group.is_number %}{{ values.number(group) }}{% else %}nullif(trim(CAST({{ group.ref }} AS {{ engine.text }})), ''){% endif %} IS NOT NULL
)
SELECT label, coalesce(CAST(given_id AS {{ engine.text }}), 'NULL') AS given_id, is_marked,
    unit_id, treated, {{ unit.usable(units) }} AS is_usable
FROM given
LEFT JOIN {{ units.table }} ON {{ joinable(id) }} = given_id
