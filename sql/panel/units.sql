{# Each unit, with its number, its cluster's, its lot, and the period in which it adopts. #}
{% import "macros/values.sql" as values %}
SELECT unit_id, unit_number, draw, draw & {{ lots - 1 }} AS lot, first_period, adopted,
    {%+ if columns.cluster %}CASE WHEN cluster_key IS NULL THEN unit_number ELSE min(unit_number) OVER (PARTITION BY cluster_key) END{% else %}unit_number{% endif %} AS cluster_id,
    {{ 1.0 }} AS n_units
FROM (
    SELECT units.*, coalesce(period, {{ size }}) AS adopted, coalesce({{ values.draw(id, salt) }}, 0) AS draw,
        CAST(row_number() OVER ({{ engine.as_one("first_period"|name) }} ORDER BY unit_id) AS bigint) AS unit_number
    FROM {{ units }} AS units
    LEFT JOIN {{ adoptions }} AS adoptions ON moment = adoption
) AS numbered
