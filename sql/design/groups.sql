{# Each group that has both arms: its number, its sizes, and the comparison weight that it gives a
   unit of each arm. That is the other arm's units whose main group it is, over the arm's own. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/values.sql" as values %}
{% set has_totals = spec.overlapping or spec.is_weighted %}
{% set weight = "sample_weight"|name if spec.is_weighted else 1 %}
WITH sizes AS (
    SELECT {{ keys.group_words(key) }}, iteration,
        min({{ values.sortable("unit_id"|name, spec.id_kind) }}) AS first_unit,
{% if has_totals %}
        sum(CASE WHEN is_main AND treated = 1 THEN {{ weight }} ELSE 0 END) AS main_treated,
        sum(CASE WHEN is_main AND treated = 0 THEN {{ weight }} ELSE 0 END) AS main_control,
        sum({{ weight }} * treated) AS all_treated,
        sum({{ weight }} * (1 - treated)) AS all_control,
{% endif %}
        CAST(sum(treated) AS bigint) AS n_treated,
        CAST(count(*) - sum(treated) AS bigint) AS n_control
    FROM {{ memberships }} AS memberships
    WHERE iteration IS NOT NULL
    GROUP BY {{ keys.group_words(key) }}, iteration
)
SELECT {{ keys.group_words(key) }},
{% if is_numbered %}
    g{{ key[-1] }} AS group_id,
{% else %}
    CAST(row_number() OVER ({{ engine.as_one("iteration"|name) }} ORDER BY iteration, first_unit{% if spec.overlapping %}, g{{ key[-1] }}{% endif %}) AS bigint) AS group_id,
{% endif %}
    iteration AS group_iteration,
    n_treated,
    n_control,
{% if has_totals %}
    CAST(main_treated AS {{ engine.double }}) / all_control AS control_weight,
    CAST(main_control AS {{ engine.double }}) / all_treated AS treated_weight
{% else %}
    CAST(n_treated AS {{ engine.double }}) / n_control AS control_weight,
    CAST(n_control AS {{ engine.double }}) / n_treated AS treated_weight
{% endif %}
FROM sizes
WHERE n_treated > 0 AND n_control > 0
