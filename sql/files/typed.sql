{# Text cells as the values they mean. Every cell's shape has been checked against its column's
   type, so the only casts that fail are those of markers such as NA, which become NULL. #}
{% import "files/macros.sql" as files %}
{% macro value(x, meaning) %}
{% if meaning.type == "text" %}nullif({{ x }}, '')
{%- elif meaning.type == "boolean" %}CASE WHEN {{ files.is_yes(x) }} THEN TRUE WHEN {{ files.is_no(x) }} THEN FALSE END
{%- elif meaning.type == "double" %}nullif({{ files.number(x, meaning.decimal) }}, CAST('NaN' AS double))
{%- elif meaning.order %}{{ files.local_date(x, meaning.order) }}
{%- else %}TRY_CAST({{ x }} AS {{ meaning.type|name }})
{%- endif %}
{% endmacro %}
(SELECT
{% for place, meaning in meanings.items() %}
{% set cell %}cells.c{{ place }}{% endset %}
{% set x = files.tidy(cell) if place in untidy else cell %}
{% if meaning.has_gaps %}
    CASE WHEN NOT {{ files.is_null(x, na_values) }} THEN {{ value(x, meaning) }} END AS {{ names[loop.index0]|name }},
{% else %}
    {{ value(x, meaning) }} AS {{ names[loop.index0]|name }},
{% endif %}
{% endfor %}
FROM {{ cells }} AS cells)
