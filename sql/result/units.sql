{# The table `units`: every row of the source, with its status, main group and weight.
   `factors` holds each arm's a and b, in weight = a * matched + b * comparison_weight. #}
{% import "macros/units.sql" as unit %}
{% set spec = design.spec %}
{% set matched = unit.matched() %}
{% set own %}{% if spec.is_weighted %}coalesce({{ unit.matched_weight(spec) }}, 0){% else %}{{ matched }}{% endif %}{% endset %}
{% set compared %}{% if spec.overlapping %}coalesce(total_weight, 0){% else %}comparison_weight{% endif %}{% endset %}
SELECT unit_id,
    treated = 1 AS treated,
{% if outcome and outcome.classes %}
    {{ engine.text_at("CAST(y AS integer)"|safe, outcome.classes) }} AS outcome,
{% else %}
    y AS outcome,
{% endif %}
    CASE
        WHEN {{ matched }} = 1 THEN 'matched'
{% if matching.has_distance %}
        WHEN is_trimmed THEN 'trimmed'
{% endif %}
        WHEN in_pool THEN 'unmatched'
        WHEN is_usable THEN 'holdout'
        ELSE 'missing'
    END AS status,
    group_id,
    CAST(iteration AS bigint) AS iteration,
    {%+ if spec.overlapping %}coalesce(n_groups, 0){% else %}CAST({{ matched }} AS bigint){% endif %} AS n_groups,
    CASE treated
        WHEN 1 THEN {{ factors[1][0] }} * {{ own }} + {{ factors[1][1] }} * {{ compared }}
        ELSE {{ factors[0][0] }} * {{ own }} + {{ factors[0][1] }} * {{ compared }}
    END AS weight,
    {%+ if not cates %}CAST(NULL AS {{ engine.double }}) AS {% endif %}cate,
    {%+ if not matching.has_distance %}CAST(NULL AS {{ engine.double }}) AS {% endif %}score
{%- if spec.is_weighted %}, sample_weight{% endif %}
{%- for column in further %},
    y{{ loop.index }} AS {{ column|name }}
{%- endfor %}
{%- for column in kept %},
    kept{{ loop.index0 }} AS {{ column|name }}
{%- endfor +%}
FROM {{ design.members }} AS members
{% if cates %}
LEFT JOIN (SELECT group_id, cate FROM {{ cates }}) AS cates USING (group_id)
{% endif %}
{% if spec.overlapping %}
LEFT JOIN (SELECT row_id, n_groups, comparison_weight AS total_weight FROM {{ design.rows }}) AS totals USING (row_id)
WHERE is_main IS NOT FALSE
{% endif %}
