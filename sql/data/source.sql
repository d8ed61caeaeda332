{# The columns in use, under short aliases. Each is a column of the relation; or a list of them,
   which become one key; or else the row number, in the `order` of some columns' values. #}
{% import "macros/values.sql" as values %}
{# A value as text that is the same whatever its type: 17 or 17.0, a date or its midnight. #}
{% macro spelled(c) %}
{% set text = values.as_text(values.comparable(c.ref, c.kind)) %}
{% set whole %}CAST({{ c.ref }} AS bigint){% endset %}
{% if c.is_time %}regexp_replace({{ text }}, ' 00:00:00$', '')
{%- elif c.kind == "decimal" %}CASE WHEN {{ text }} LIKE '%.%' THEN regexp_replace({{ text }}, '[.]?0*$', '') ELSE {{ text }} END
{%- elif c.kind == "float" -%}
CASE WHEN abs({{ c.ref }}) < 1e18 AND {{ c.ref }} = floor({{ c.ref }}) THEN {{ values.as_text(whole) }} ELSE nullif(lower({{ text }}), 'nan') END
{%- else %}{{ text }}
{%- endif %}
{% endmacro %}
{# A backslash marks each bar or backslash within a part, so distinct keys stay distinct. #}
{% macro key(parts) %}
{% for c in parts %}replace(replace({{ spelled(c) }}, {{ "\\"|text }}, {{ "\\\\"|text }}), '|', {{ "\\|"|text }}){% if not loop.last %} || '|' || {% endif %}{% endfor %}
{% endmacro %}
SELECT
{% for alias, column in aliases.items() %}
    {%+ if column is sequence %}{{ key(column) }}
    {%- elif column %}{{ column }}
    {%- elif order %}CAST(row_number() OVER ({{ engine.as_one(1) }} ORDER BY {% for c in order %}{{ values.sortable(c.ref, c.kind) }} NULLS LAST{% if not loop.last %}, {% endif %}{% endfor %}) AS bigint)
    {%- else %}row_number() OVER ()
    {%- endif %} AS {{ alias }}
    {%- if not loop.last %},{% endif +%}
{% endfor %}
FROM {{ relation }} AS source
