{# Each group's mean outcomes and CATE, and the variance of one unit's outcome in each arm.
   The series are the outcome's columns, then each one's residual from its arm's model.
   `own` and `other` are an arm's mean prediction by its own model and by the other arm's.
   A `total` is over the units whose main group this is.

   An arm of two or more units gives their sample variance. An arm of one unit gives the squared
   distance of its group's difference from the typical difference, less the other arm's part of it.
   A pair divides that between its units in proportion to how much their arms vary across pairs.

   With survey weights, an arm's `size` is their sum, and its variance weighs each unit as the
   estimate's variance does: by its weight squared. #}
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
            - coalesce(spread{{ s }}_{{ 1 - arm }} / effective{{ 1 - arm }}, 0)
    END
{%- endmacro %}
{% set spec = design.spec %}
{% macro of(arm, x) %}CASE WHEN treated = {{ arm }} THEN {{ x }} END{% endmacro %}
{% macro total(arm, power, x=1) %}sum({{ of(arm, x) }} * power(sample_weight, {{ power }})){% endmacro %}
{% macro spread(arm, x) %}
{% if spec.is_weighted %}
{% set mean, size, squares = unit.mean(of(arm, x), spec), total(arm, 1), total(arm, 2) %}
{% set square %}{{ x }} * {{ x }}{% endset -%}
CASE WHEN count({{ of(arm, 1) }}) > 1 THEN greatest(0,
            ({{ total(arm, 2, square) }} - 2 * {{ mean }} * {{ total(arm, 2, x) }} + power({{ mean }}, 2) * {{ squares }})
            / nullif({{ squares }} - 2 * {{ total(arm, 3) }} / {{ size }} + power({{ squares }} / {{ size }}, 2), 0)
        ) END
{%- else %}var_samp({{ of(arm, x) }})
{%- endif %}
{% endmacro %}
{% set w %}{% if spec.is_weighted %} * sample_weight{% endif %}{% endset %}
{% set is_corrected = formulas and design.spec.inexact %}
{% macro cate(c) -%}
mean{{ c }}_1 - mean{{ c }}_0
{%- if is_corrected %} - (
        {{ targets[1] }} * size1 * (other{{ c }}_1 - mean{{ c }}_0 + mean{{ columns|length + c }}_0)
        + {{ targets[0] }} * size0 * (mean{{ c }}_1 - mean{{ columns|length + c }}_1 - other{{ c }}_0)
    ) / ({{ targets[1] }} * size1 + {{ targets[0] }} * size0)
{%- endif %}
{%- endmacro %}
{% set n0 %}count({{ of(0, 1) }}){% endset %}
{% set n1 %}count({{ of(1, 1) }}){% endset %}
WITH predicted AS (
    SELECT group_id, subgroup, treated, {{ unit.sampling(spec) }}comparison_weight, is_main{% for column in design.outcomes %}, {{ column|name }}{% endfor %}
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
        count({{ of(arm, 1) }}) AS n{{ arm }},
{% if spec.is_weighted %}
        {{ total(arm, 1) }} AS size{{ arm }},
        power({{ total(arm, 1) }}, 2) / {{ total(arm, 2) }} AS effective{{ arm }},
        max({{ of(arm, "comparison_weight"|name) }} / sample_weight) AS weight{{ arm }},
{% else %}
        count({{ of(arm, 1) }}) AS size{{ arm }},
        count({{ of(arm, 1) }}) AS effective{{ arm }},
{% if spec.overlapping %}
        max({{ of(arm, "comparison_weight"|name) }}) AS weight{{ arm }},
{% else %}
        CAST(count({{ of(1 - arm, 1) }}) AS {{ engine.double }}) / count({{ of(arm, 1) }}) AS weight{{ arm }},
{% endif %}
{% endif %}
{% for column in columns if formulas %}
        {{ unit.mean(of(arm, ("prediction" ~ column ~ "_" ~ (1 - arm))|name), spec) }} AS other{{ column }}_{{ arm }},
{% endfor %}
{% for column in columns if design.spec.overlapping %}
        sum(CASE WHEN treated = {{ arm }} AND is_main THEN s{{ column }}{{ w }} END) AS total{{ column }}_{{ arm }},
{% if formulas %}
        sum(CASE WHEN treated = {{ arm }} AND is_main THEN prediction{{ column }}_{{ 1 - arm }}{{ w }} END) AS other_total{{ column }}_{{ arm }},
{% endif %}
{% endfor %}
{% for s in series %}
        {{ unit.mean(of(arm, ("s" ~ s)|name), spec) }} AS mean{{ s }}_{{ arm }},
        {{ spread(arm, ("s" ~ s)|name) }} AS spread{{ s }}_{{ arm }},
{% endfor %}
{% endfor %}
        CAST({{ n1 }} AS {{ engine.double }}) * {{ n0 }} / ({{ n1 }} + {{ n0 }}) AS information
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
    n{{ arm }}, size{{ arm }}, weight{{ arm }},
{% for column in columns %}
    mean{{ column }}_{{ arm }},
    {%+ if not design.spec.overlapping %}size{{ arm }} * mean{{ column }}_{{ arm }} AS {% endif %}total{{ column }}_{{ arm }},
{% if formulas %}
    mean{{ column }}_{{ arm }} - mean{{ columns|length + column }}_{{ arm }} AS own{{ column }}_{{ arm }},
    {%+ if not design.spec.overlapping %}size{{ arm }} * other{{ column }}_{{ arm }} AS {% endif %}other_total{{ column }}_{{ arm }},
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
    spread{{ s }}_1 / effective1 + spread{{ s }}_0 / effective0 AS cate_variance
{% endif %}
FROM groups
JOIN subgroups USING (subgroup)
