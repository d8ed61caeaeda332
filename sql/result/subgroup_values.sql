{# Each unit's value of the column that splits it into subgroups, as text. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/values.sql" as values %}
SELECT {{ id }} AS unit_id,
{% if covariate %}
    CAST({{ keys.field(covariate) }} AS {{ engine.text }}) AS text
{% else %}
    {{ values.as_text(values.comparable(column.ref, column.kind)) }} AS text
{% endif %}
FROM {{ rows }} AS source
