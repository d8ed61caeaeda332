{# Each group with both arms: its sizes, its CATE, and the noise of a unit in each arm.
   The series are the outcome's columns, then each one's residual from the model.

   An arm of two or more shows its noise by its own spread. A lone unit shows it by how far its
   group's contrast lies from the typical one, less what the other arm's noise accounts for.
   The two units of a pair share that in proportion to how much their arms vary across pairs. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% import "macros/values.sql" as values %}
{% macro noise(s, arm, n_own, n_other) %}
{% set gap %}(mean{{ s }}_1 - mean{{ s }}_0 - typical{{ s }}){% endset %}
CASE
        WHEN {{ n_own }} > 1 THEN spread{{ s }}_{{ arm }}
        WHEN n_groups = 1 THEN NULL
        ELSE {{ gap }} * {{ gap }} / (1 - information / all_information)
            * CASE WHEN {{ n_other }} > 1 THEN 1
                ELSE coalesce(paired{{ s }}_{{ arm }} / nullif(paired{{ s }}_0 + paired{{ s }}_1, 0), {{ 0.5 }}) END
            - coalesce(spread{{ s }}_{{ 1 - arm }} / {{ n_other }}, 0)
    END
{%- endmacro %}
{% macro series(s) -%}
{% if s < design.n_columns %}{{ unit.target(design.outcome, s) }}{% else %}residual{{ s - design.n_columns }}{% endif %}
{%- endmacro %}
{% macro of_arm(arm, s) %}CASE WHEN treated = {{ arm }} THEN {{ series(s) }} END{% endmacro %}
WITH cells AS (
    SELECT {{ keys.group_words(key) }}, iteration, part,
{% for s in design.series %}
{% for arm in (0, 1) %}
        avg({{ of_arm(arm, s) }}) AS mean{{ s }}_{{ arm }},
        var_samp({{ of_arm(arm, s) }}) AS spread{{ s }}_{{ arm }},
{% endfor %}
{% endfor %}
        min({{ values.sortable("unit_id"|name, design.id_kind) }}) AS first_unit,
{% if design.overlapping %}
        count(CASE WHEN is_main AND treated = 1 THEN 1 END) AS main_treated,
        count(CASE WHEN is_main AND treated = 0 THEN 1 END) AS main_control,
{% endif %}
        CAST(sum(treated) AS bigint) AS n_treated,
        CAST(count(*) - sum(treated) AS bigint) AS n_control
    FROM {{ links }}
    WHERE iteration IS NOT NULL
    GROUP BY {{ keys.group_words(key) }}, iteration, part
),
groups AS MATERIALIZED (
    SELECT *,
        CAST({% if design.overlapping %}main_treated{% else %}n_treated{% endif %} AS double precision) / n_control AS lent_0,
        CAST({% if design.overlapping %}main_control{% else %}n_control{% endif %} AS double precision) / n_treated AS lent_1,
        CAST(n_treated AS double precision) * n_control / (n_treated + n_control) AS information
    FROM cells
    WHERE n_treated > 0 AND n_control > 0
),
parts AS (
    SELECT part,
{% for s in design.series %}
        sum(information * (mean{{ s }}_1 - mean{{ s }}_0)) / sum(information) AS typical{{ s }},
        var_pop(CASE WHEN n_treated + n_control = 2 THEN mean{{ s }}_0 END) AS paired{{ s }}_0,
        var_pop(CASE WHEN n_treated + n_control = 2 THEN mean{{ s }}_1 END) AS paired{{ s }}_1,
{% endfor %}
        sum(information) AS all_information,
        count(*) AS n_groups
    FROM groups
    GROUP BY part
)
SELECT {{ keys.group_words(key) }},
    CAST(row_number() OVER ({{ engine.as_one("iteration"|name) }} ORDER BY iteration, first_unit{% if design.overlapping %}, g{{ key[-1] }}{% endif %}) AS bigint) AS group_id,
    iteration AS group_iteration,
    part AS group_part,
    n_treated,
    n_control,
{% for column in range(design.n_columns) %}
    mean{{ column }}_0,
    mean{{ column }}_1,
{% endfor %}
{% for s in design.series %}
    {{ noise(s, 0, "n_control"|name, "n_treated"|name) }} AS noise{{ s }}_0,
    {{ noise(s, 1, "n_treated"|name, "n_control"|name) }} AS noise{{ s }}_1,
{% endfor %}
{% if design.n_columns == 1 %}
    mean0_1 - mean0_0 AS cate,
    spread0_1 / n_treated + spread0_0 / n_control AS cate_variance,
{% else %}
    CAST(NULL AS double precision) AS cate,
    CAST(NULL AS double precision) AS cate_variance,
{% endif %}
    lent_0,
    lent_1
FROM groups
JOIN parts USING (part)
