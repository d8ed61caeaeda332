{# For each subgroup and arm, the sums behind every estimand's mean and variance.
   A unit's weight is some mix of `matched` (1 or 0) and `lent`, so its square has three terms.
   Unless groups overlap, the n units of a group's arm are alike in all but their outcome. #}
{% import "macros/units.sql" as unit %}
WITH alike AS (
{% if design.overlapping %}
    SELECT *, 1 AS n, {{ unit.matched() }} AS matched
{%- for column in range(design.n_columns) %}, {{ unit.target(design.outcome, column) }} AS mean{{ column }}{% endfor +%}
    FROM {{ units }}
{% else %}
{% for n in ("n_control"|name, "n_treated"|name) %}
{% set arm = loop.index0 %}
    SELECT group_part AS part, {{ arm }} AS treated, {{ n }} AS n, 1 AS matched, lent_{{ arm }} AS lent
{%- for column in range(design.n_columns) %}, mean{{ column }}_{{ arm }} AS mean{{ column }}{% endfor %}
{%- for s in design.series %}, noise{{ s }}_{{ arm }} AS noise{{ s }}{% endfor +%}
    FROM {{ groups }}
{% if loop.first %}
    UNION ALL
{% endif %}
{% endfor %}
{% endif %}
)
SELECT part, treated,
{% for column in range(design.n_columns) %}
    sum(n * matched * mean{{ column }}) AS y{{ column }}_matched,
    sum(n * lent * mean{{ column }}) AS y{{ column }}_lent,
{% endfor %}
{% for s in design.series %}
    coalesce(sum(n * matched * noise{{ s }}), 0) AS noise{{ s }}_matched,
    coalesce(sum(n * matched * lent * noise{{ s }}), 0) AS noise{{ s }}_crossed,
    coalesce(sum(n * lent * lent * noise{{ s }}), 0) AS noise{{ s }}_squared,
{% endfor %}
{% if design.series %}
    count(CASE WHEN matched + lent > 0 AND noise0 IS NULL THEN 1 END) AS n_without_noise,
{% endif %}
    CAST(sum(n * matched) AS bigint) AS n_matched,
    sum(n * lent) AS n_lent,
    sum(n * matched * lent) AS n_crossed,
    sum(n * lent * lent) AS n_squared
FROM alike
GROUP BY part, treated
