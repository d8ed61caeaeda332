{# Some outcomes of each unit of a table, as numbers. An id of another type is compared as text. #}
{% import "macros/values.sql" as values %}
SELECT {{ values.as_text(values.comparable(id.ref, id.kind)) if as_text else id.ref }} AS unit_id
{%- for name, (column, codes) in outcomes.items() %},
    CAST({% if codes is none %}{{ values.number(column) }}
    {%- else %}{{ values.recode(values.comparable(column.ref, column.kind), codes.items()) }}{% endif %} AS {{ engine.double }}) AS {{ name|name }}
{%- endfor +%}
FROM {{ rows }} AS source
