{# Macros for the columns that every table of units has. #}
{% import "macros/values.sql" as values %}

{% macro coded(column, codes) %}{{ values.recode(values.comparable(column.ref, column.kind), codes.items()) }}{% endmacro %}

{# The index of a row's arm, 0 for control; NULL where the treatment is missing. #}
{% macro arm(columns, responses) %}CAST({{ coded(columns.treatment, responses.arms) }} AS integer){% endmacro %}

{% macro outcome(columns, responses) %}
{% if not columns.outcome %}NULL
{%- elif responses.outcome_codes is none %}{{ values.number(columns.outcome) }}
{%- else %}{{ coded(columns.outcome, responses.outcome_codes) }}
{%- endif %}
{% endmacro %}

{% macro y(columns, responses) %}
{% set y = outcome(columns, responses) %}
CAST({% if responses.fills_outcome %}coalesce({{ y }}, 0){% else %}{{ y }}{% endif %} AS {{ engine.double }})
{%- endmacro %}
