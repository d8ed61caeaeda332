{# How many units the rows stand for, and how many rows give no count. #}
{% import "macros/values.sql" as values %}
{% set n %}CAST({{ values.number(frequency) }} AS {{ engine.double }}){% endset %}
SELECT sum({{ n }}) AS n_units,
    count(CASE WHEN {{ n }} >= 0 AND {{ n }} = floor({{ n }}) THEN NULL ELSE 1 END) AS n_invalid
FROM {{ rows }} AS source
