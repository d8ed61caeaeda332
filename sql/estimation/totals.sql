{# For each subgroup and arm, the sums behind every estimand's mean and variance.
   A weight is a * matched + b * comparison_weight, so its square has three terms.
   Unless groups overlap or units have survey weights, the n units of a group's arm have one weight,
   and are summed as one. #}
{% import "macros/units.sql" as unit %}
WITH arms AS (
{% for arm in (0, 1) %}
    SELECT subgroup, {{ arm }} AS treated, n{{ arm }} AS n, size{{ arm }} AS size, 1 AS matched, weight{{ arm }} AS compared
{%- for column in columns %}, mean{{ column }}_{{ arm }} AS mean{{ column }}, total{{ column }}_{{ arm }} AS total{{ column }}
{%- if formulas %}, own{{ column }}_{{ arm }} AS own{{ column }}, other_total{{ column }}_{{ arm }} AS other_total{{ column }}{% endif %}
{%- endfor %}
{%- for s in series %}, variance{{ s }}_{{ arm }} AS variance{{ s }}{% endfor +%}
    FROM {{ groups }}
{% if loop.first %}
    UNION ALL
{% endif %}
{% endfor %}
),
means AS (
    SELECT subgroup, treated,
{% for column in columns %}
        coalesce(sum(total{{ column }}), 0) AS mean{{ column }}_matched,
        sum(size * compared * mean{{ column }}) AS mean{{ column }}_compared,
{% if formulas %}
        coalesce(sum(other_total{{ column }}), 0) AS other{{ column }}_matched,
        sum(size * compared * own{{ column }}) AS own{{ column }}_compared,
{% endif %}
{% endfor %}
        CAST(count(CASE WHEN n = 1 THEN 1 END) AS {{ engine.double }}) / sum(n) AS lone_share
    FROM arms
    GROUP BY subgroup, treated
),
weighted AS (
{% if design.spec.overlapping or design.spec.is_weighted %}
    SELECT members.subgroup, treated, 1 AS n, max({{ unit.matched_weight(design.spec) }}) AS matched,
        sum(comparison_weight) AS compared
{%- for s in series %},
{% set variance %}CASE treated WHEN 1 THEN variance{{ s }}_1 ELSE variance{{ s }}_0 END{% endset %}
        coalesce(max(CASE WHEN is_main THEN {{ variance }} END), avg({{ variance }})) AS variance{{ s }}
{%- endfor +%}
    FROM {{ design.members }} AS members
    JOIN {{ groups }} AS groups USING (group_id)
    GROUP BY members.subgroup, treated, {% if design.spec.overlapping %}row_id{% else %}unit_id{% endif +%}
{% else %}
    SELECT * FROM arms
{% endif %}
),
variances AS (
    SELECT subgroup, treated,
{% for s in series %}
        coalesce(sum(n * matched * matched * variance{{ s }}), 0) AS variance{{ s }}_matched,
        coalesce(sum(n * matched * compared * variance{{ s }}), 0) AS variance{{ s }}_crossed,
        coalesce(sum(n * compared * compared * variance{{ s }}), 0) AS variance{{ s }}_squared,
{% endfor %}
        count(CASE WHEN matched + compared > 0 AND variance0 IS NULL THEN 1 END) AS n_without_variance,
        CAST(sum(n) AS bigint) AS n_rows,
        CAST(sum(CASE WHEN matched > 0 THEN n ELSE 0 END) AS bigint) AS n_matched,
        CAST(sum(n * matched) AS {{ engine.double }}) AS size,
        CAST(sum(n * matched * matched) AS {{ engine.double }}) AS weights_matched,
        sum(n * matched * compared) AS weights_crossed,
        sum(n * compared * compared) AS weights_squared
    FROM weighted
    GROUP BY subgroup, treated
)
SELECT * FROM means JOIN variances USING (subgroup, treated)
