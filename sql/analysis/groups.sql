{# Each group with both arms: its sizes, its CATE, and the noise of a unit in each arm.
   The series s0, s1, ... are the outcome's columns, then each one's residual from the model.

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
WITH series AS (
    SELECT {{ keys.group_words(key) }}, treated, iteration, part, is_main, unit_id
{%- for column in range(design.n_columns) %},
        {{ unit.target(design.outcome, column) }} AS s{{ column }}
{%- endfor %}
{%- for control, treated in expected %},
        {{ unit.target(design.outcome, loop.index0) }} - CASE
            WHEN treated = 1 THEN {{ keys.predict(treated) }}
            ELSE {{ keys.predict(control) }}
        END AS s{{ design.n_columns + loop.index0 }}
{%- endfor +%}
    FROM (
{{ links }}
    ) AS links
    WHERE iteration IS NOT NULL
    {{ engine.evaluate_once() }}
),
arms AS {{ engine.once() }} (
    SELECT {{ keys.group_words(key) }}, iteration, part, treated,
{% for s in design.series %}
        sum(s{{ s }}) / count(*) AS mean{{ s }},
        var_samp(s{{ s }}) AS spread{{ s }},
{% endfor %}
        min({{ values.sortable("unit_id"|name, design.id_kind) }}) AS first_unit,
        count({% if design.overlapping %}CASE WHEN is_main THEN 1 END{% else %}*{% endif %}) AS n_main,
        count(*) AS n_units
    FROM series
    GROUP BY {{ keys.group_words(key) }}, iteration, part, treated
),
groups AS {{ engine.once() }} (
    SELECT {{ keys.group_words(key) }}, t.iteration, t.part,
{% for s in design.series %}
        c.mean{{ s }} AS mean{{ s }}_0, c.spread{{ s }} AS spread{{ s }}_0,
        t.mean{{ s }} AS mean{{ s }}_1, t.spread{{ s }} AS spread{{ s }}_1,
{% endfor %}
        least(t.first_unit, c.first_unit) AS first_unit,
        t.n_units AS n_treated,
        c.n_units AS n_control,
        CAST(t.n_main AS double precision) / c.n_units AS lent_0,
        CAST(c.n_main AS double precision) / t.n_units AS lent_1,
        CAST(t.n_units AS double precision) * c.n_units / (t.n_units + c.n_units) AS information
    FROM (SELECT * FROM arms WHERE treated = 1) AS t
    JOIN (SELECT * FROM arms WHERE treated = 0) AS c USING ({{ keys.group_words(key) }})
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
    row_number() OVER (ORDER BY iteration, first_unit{% if design.overlapping %}, g{{ key[-1] }}{% endif %}) AS group_id,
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
