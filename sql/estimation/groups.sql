{# Each group's mean outcomes and CATE, and the variance of one unit's outcome in each arm.
   The series are the outcome's columns, then each one's residual from its arm's model.
   `own` and `other` are an arm's mean prediction by its own model and by the other arm's.
   A `total` is over the units whose main group this is.

   An arm of two or more units gives their sample variance. An arm of one unit gives the squared
   distance of its group's difference from the typical difference, less the other arm's part of it.
   A pair divides that between its units in proportion to how much their arms vary across pairs. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% macro variance(s, arm) %}
{% set gap %}(mean{{ s }}_1 - mean{{ s }}_0 - typical{{ s }}){% endset %}
CASE
        WHEN n{{ arm }} > 1 THEN spread{{ s }}_{{ arm }}
        WHEN n_groups = 1 THEN NULL
        ELSE {{ gap }} * {{ gap }} / (1 - information / all_information)
            * CASE WHEN n{{ 1 - arm }} > 1 THEN 1
                ELSE coalesce(paired{{ s }}_{{ arm }} / nullif(paired{{ s }}_0 + paired{{ s }}_1, 0), {{ 0.5 }}) END
            - coalesce(spread{{ s }}_{{ 1 - arm }} / n{{ 1 - arm }}, 0)
    END
{%- endmacro %}
{% set is_corrected = formulas and design.spec.inexact %}
{% macro cate(c) -%}
mean{{ c }}_1 - mean{{ c }}_0
{%- if is_corrected %} - (
        {{ targets[1] }} * n1 * (other{{ c }}_1 - mean{{ c }}_0 + mean{{ columns|length + c }}_0)
        + {{ targets[0] }} * n0 * (mean{{ c }}_1 - mean{{ columns|length + c }}_1 - other{{ c }}_0)
    ) / ({{ targets[1] }} * n1 + {{ targets[0] }} * n0)
{%- endif %}
{%- endmacro %}
WITH predicted AS (
    SELECT group_id, subgroup, treated, comparison_weight, is_main{% for column in design.outcomes %}, {{ column|name }}{% endfor %}
{%- for models in formulas %}
{% set column = loop.index0 %}
{%- for model in models %},
        {{ keys.formula(model) }} AS prediction{{ column }}_{{ loop.index0 }}
{%- endfor %}
{%- endfor +%}
    FROM {{ design.members }}
    WHERE group_id IS NOT NULL
    {{ engine.evaluate_once() }}
),
series AS (
    SELECT *
{%- for column in columns %},
        {{ unit.target(*targets_of[column]) }} AS s{{ column }}
{%- if formulas %},
        {{ unit.target(*targets_of[column]) }}
            - CASE treated WHEN 1 THEN prediction{{ column }}_1 ELSE prediction{{ column }}_0 END AS s{{ columns|length + column }}
{%- endif %}
{%- endfor +%}
    FROM predicted
),
groups AS {{ engine.materialized }}(
    SELECT group_id, subgroup,
{% for arm in (0, 1) %}
        count(CASE WHEN treated = {{ arm }} THEN 1 END) AS n{{ arm }},
        max(CASE WHEN treated = {{ arm }} THEN comparison_weight END) AS weight{{ arm }},
{% for column in columns if formulas %}
        avg(CASE WHEN treated = {{ arm }} THEN prediction{{ column }}_{{ 1 - arm }} END) AS other{{ column }}_{{ arm }},
{% endfor %}
{% for column in columns if design.spec.overlapping %}
        sum(CASE WHEN treated = {{ arm }} AND is_main THEN s{{ column }} END) AS total{{ column }}_{{ arm }},
{% if formulas %}
        sum(CASE WHEN treated = {{ arm }} AND is_main THEN prediction{{ column }}_{{ 1 - arm }} END) AS other_total{{ column }}_{{ arm }},
{% endif %}
{% endfor %}
{% for s in series %}
        avg(CASE WHEN treated = {{ arm }} THEN s{{ s }} END) AS mean{{ s }}_{{ arm }},
        var_samp(CASE WHEN treated = {{ arm }} THEN s{{ s }} END) AS spread{{ s }}_{{ arm }},
{% endfor %}
{% endfor %}
        CAST(sum(treated) AS {{ engine.double }}) * (count(*) - sum(treated)) / count(*) AS information
    FROM series
    GROUP BY group_id, subgroup
),
subgroups AS (
    SELECT subgroup,
{% for s in series %}
        sum(information * (mean{{ s }}_1 - mean{{ s }}_0)) / sum(information) AS typical{{ s }},
        var_pop(CASE WHEN n0 + n1 = 2 THEN mean{{ s }}_0 END) AS paired{{ s }}_0,
        var_pop(CASE WHEN n0 + n1 = 2 THEN mean{{ s }}_1 END) AS paired{{ s }}_1,
{% endfor %}
        sum(information) AS all_information,
        count(*) AS n_groups
    FROM groups
    GROUP BY subgroup
)
SELECT group_id, subgroup,
{% for arm in (0, 1) %}
    n{{ arm }}, weight{{ arm }},
{% for column in columns %}
    mean{{ column }}_{{ arm }},
    {%+ if not design.spec.overlapping %}n{{ arm }} * mean{{ column }}_{{ arm }} AS {% endif %}total{{ column }}_{{ arm }},
{% if formulas %}
    mean{{ column }}_{{ arm }} - mean{{ columns|length + column }}_{{ arm }} AS own{{ column }}_{{ arm }},
    {%+ if not design.spec.overlapping %}n{{ arm }} * other{{ column }}_{{ arm }} AS {% endif %}other_total{{ column }}_{{ arm }},
{% endif %}
{% endfor %}
{% for s in series %}
    {{ variance(s, arm) }} AS variance{{ s }}_{{ arm }},
{% endfor %}
{% endfor %}
{% for column in columns if classes %}
    {{ cate(column) }} AS cate{{ column }},
{% endfor %}
{% set s = columns|length if is_corrected else 0 %}
{% if classes %}
    CAST(NULL AS {{ engine.double }}) AS cate,
    CAST(NULL AS {{ engine.double }}) AS cate_variance
{% else %}
    {{ cate(0) }} AS cate,
    spread{{ s }}_1 / n1 + spread{{ s }}_0 / n0 AS cate_variance
{% endif %}
FROM groups
JOIN subgroups USING (subgroup)
