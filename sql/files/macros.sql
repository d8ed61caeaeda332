{# How a text cell is read. #}

{% macro cell(index) %}c{{ index }}{% endmacro %}

{# Without the spaces around it. DuckDB leaves the quotes on a value that follows several. #}
{% macro trimmed(x) -%}
regexp_replace(regexp_replace({{ x }}, '^ +"(.*)" *$', '\1'), '^[\s\pZ]+|[\s\pZ]+$', '', 'g')
{%- endmacro %}

{# Trimmed, and with its accents in one form. #}
{% macro tidy(x) %}nfc_normalize({{ trimmed(x) }}){% endmacro %}

{# Without the exponent that marks a workbook's own numbers. #}
{% macro written(x, is_workbook) -%}
{% if is_workbook %}regexp_replace({{ x }}, '^(-?\d+)[.,](\d+)e0$', '\1.\2'){% else %}{{ x }}{% endif %}
{%- endmacro %}

{% macro is_filled(x) %}coalesce(regexp_matches({{ x }}, '[^\s\pZ]'), FALSE){% endmacro %}

{# Is it among the texts that the user called missing? #}
{% macro is_listed(x, na_values) -%}
{{ x }} IN ('\N'{% for value in na_values %}, {{ value.strip()|text }}{% endfor %})
{%- endmacro %}

{# Does it mean a missing value in any column? #}
{% macro is_null(x, na_values) -%}
{{ is_listed(x, ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"] + na_values|list) }}
{%- endmacro %}

{% macro is_yes(x) %}lower({{ x }}) IN ('yes', 'true'){% endmacro %}
{% macro is_no(x) %}lower({{ x }}) IN ('no', 'false'){% endmacro %}

{% macro number(x, decimal) %}
{% if decimal == "," %}TRY_CAST(replace(replace({{ x }}, '.', ''), ',', '.') AS double)
{%- else %}TRY_CAST(replace({{ x }}, ',', '') AS double)
{%- endif %}
{% endmacro %}

{% macro local_date(x, order) -%}
CAST(try_strptime(translate({{ x }}, '.-', '//'), {% if order == "day_first" %}'%d/%m/%Y'{% else %}'%m/%d/%Y'{% endif %}) AS date)
{%- endmacro %}

{# A tidy cell as the value it means. Every cell's shape has been checked against its column's
   type, so the only casts that fail are those of markers such as NA, which become NULL.
   `nullif` keeps DuckDB from moving the cast into its CSV reader, where a blank would fail. #}
{% macro value(x, meaning) %}
{% if meaning.type == "text" %}nullif({{ x }}, '')
{%- elif meaning.type == "boolean" %}CASE WHEN {{ is_yes(x) }} THEN TRUE WHEN {{ is_no(x) }} THEN FALSE END
{%- elif meaning.type == "double" %}nullif({{ number(x, meaning.decimal) }}, CAST('NaN' AS double))
{%- elif meaning.order %}{{ local_date(x, meaning.order) }}
{%- else %}TRY_CAST(nullif({{ x }}, '') AS {{ meaning.type|name }})
{%- endif %}
{% endmacro %}
