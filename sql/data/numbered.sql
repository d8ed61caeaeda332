{# The units, numbered in the order of their ids. #}
{% import "macros/values.sql" as values %}
SELECT *, row_number() OVER (ORDER BY {{ values.sortable("unit_id"|name, units.columns.id.kind) }}) AS ordinal
FROM {{ units.table }}
