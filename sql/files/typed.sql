{# Text cells as the values they mean, except in the columns that stay `as_written`.
   DuckDB moves a bare cast into its CSV reader, which is quicker. #}
{% import "files/macros.sql" as files %}
(SELECT
{% for index, meaning in meanings.items() %}
{% set cell %}cells.c{{ index }}{% endset %}
{% set is_carried = index in as_written %}
{% set x = (files.trimmed if is_carried else files.tidy)(cell) if index in untidy else cell %}
{% set x = files.written(x, is_workbook and (is_carried or meaning.type == "text")) %}
{% if is_carried %}
    CASE WHEN NOT {{ files.is_listed(x, na_values) }} THEN nullif({{ x }}, '') END
{%- elif index in castable and meaning.type != "text" %}
    CAST({{ cell }} AS {{ meaning.type|name }})
{%- elif meaning.has_markers %}
    CASE WHEN NOT {{ files.is_null(x, na_values) }} THEN {{ files.value(x, meaning) }} END
{%- else %}
    {{ files.value(x, meaning) }}
{%- endif %} AS {{ names[loop.index0]|name }},
{% endfor %}
FROM {{ cells }} AS cells)
