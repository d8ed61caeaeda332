{# One row for each row of the source: its arm from 0, its outcome, and the columns to carry.
   `place` stands for the id in Python. #}
{% import "macros/values.sql" as values %}
{% macro coded(column, codes) %}{{ values.recode(values.comparable(column.ref, column.kind), codes.items()) }}{% endmacro %}
{% set y %}
{% if outcome_codes is none %}{{ values.number(columns.outcome) }}{% else %}{{ coded(columns.outcome, outcome_codes) }}{% endif %}
{% endset %}
SELECT {{ columns.id.ref }} AS unit_id,
    row_number() OVER () - 1 AS place,
    {{ values.draw(columns.id, salt) }} AS draw,
    CAST({{ values.draw(columns.id, salt) }} % {{ folds }} AS integer) AS fold,
    CAST({{ coded(columns.treatment, arms) }} AS integer) AS arm,
    CAST({% if fills_outcome %}coalesce({{ y }}, 0){% else %}{{ y }}{% endif %} AS double precision) AS y,
{% for column in columns.carried %}
    {{ column.ref }},
{% endfor %}
{% for column in columns.propensity %}
{% if loop.length == 1 %}
    1 - {{ values.number(column) }} AS e0,
    {{ values.number(column) }} AS e1,
{% else %}
    {{ values.number(column) }} AS e{{ loop.index0 }},
{% endif %}
{% endfor %}
{% for column in columns.predictions %}
    {{ values.number(column) }} AS mu{{ loop.index0 }},
{% endfor %}
    ({{ y }}) IS NULL AS lacks_outcome
FROM {{ rows }} AS source
