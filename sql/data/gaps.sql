{# How many rows have a treatment, but no outcome. #}
{% import "macros/values.sql" as values %}
{% set outcome = columns.outcome %}
SELECT count(*) AS n_rows
FROM {{ rows }} AS source
WHERE {{ columns.treatment.ref }} IS NOT NULL AND {{ values.number(outcome) if outcome.is_number else outcome.ref }} IS NULL
