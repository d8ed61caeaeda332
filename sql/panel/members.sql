{# Each adopter in its main group, and each control in every group that compares it with one.
   In the correction, a lag that a unit lacks counts as the mean of those that it has. #}
{% import "macros/keys.sql" as keys %}
{% set features = [] %}
{% for own in lags %}
{% set at = loop.index0 %}
{% for lag in own %}{% set x %}coalesce({{ lag.column }}, level{{ at }}){% endset %}{% set _ = features.append(x) %}{% endfor %}
{% endfor %}
{% for each in measures %}{% set _ = features.append(each.column) %}{% endfor %}
{% for covariate, code in indicators %}
{% set x %}CASE WHEN {{ keys.field(covariate) }} = {{ code }} THEN 1 ELSE 0 END{% endset %}{% set _ = features.append(x) %}
{% endfor %}
SELECT group_id, stack.row_id, stack.draw, cohort, history, stack.unit_id, cluster_id, adopted, stack.treated,
    n_units, CASE stack.treated WHEN 1 THEN 1 ELSE comparison_weight / n_units END AS weight,
    count(*) OVER (PARTITION BY cluster_id) > 1 AS is_repeated,
    count(*) OVER (PARTITION BY cluster_id, cohort) > 1 AS is_repeated_in_cohort
{%- for own in lags %}, base{{ loop.index0 }}{% endfor %}
{%- for x in features %},
    {{ x }} AS x{{ loop.index0 }}
{%- endfor %}
{%- for covariate in segments %},
    {{ keys.field(covariate) }} AS segment{{ loop.index0 }}
{%- endfor +%}
FROM {{ design.members }} AS members
JOIN {{ stack }} AS stack ON stack.row_id = members.unit_id
WHERE group_id IS NOT NULL AND CASE stack.treated WHEN 1 THEN is_main ELSE comparison_weight > 0 END
