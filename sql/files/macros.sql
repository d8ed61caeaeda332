{# How a text cell is read. #}

{% macro cell(place) %}c{{ place }}{% endmacro %}

{# Without the spaces around it, and with its accents in one form. DuckDB leaves the quotes on a
   value that follows several spaces. #}
{% macro tidy(x) -%}
nfc_normalize(regexp_replace(regexp_replace({{ x }}, '^ +"(.*)" *$', '\1'), '^[\s\pZ]+|[\s\pZ]+$', '', 'g'))
{%- endmacro %}

{% macro is_filled(x) %}coalesce(regexp_matches({{ x }}, '[^\s\pZ]'), FALSE){% endmacro %}

{# Does it mean a missing value in any column? #}
{% macro is_null(x, na_values) -%}
{{ x }} IN ('\N', '#N/A', '#DIV/0!', '#VALUE!', '#REF!', '#NUM!', '#NAME?', '#NULL!'
{%- for value in na_values %}, {{ value.strip()|text }}{% endfor %})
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
