{# The table `units`: every row of the source, with its status, main group and weight.
   `mix` holds, for each arm, the factors of a unit's own 1 and of what it lends. #}
{% import "macros/units.sql" as unit %}
{% set matched = unit.matched() %}
{% set lent %}{% if design.overlapping %}coalesce(all_lent, 0){% else %}lent{% endif %}{% endset %}
SELECT unit_id,
    treated = 1 AS treated,
{% if design.outcome and design.outcome.classes %}
    {{ engine.text_at("CAST(y AS integer)"|safe, design.outcome.classes) }} AS outcome,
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
    {%+ if design.overlapping %}coalesce(n_groups, 0){% else %}CAST({{ matched }} AS bigint){% endif %} AS n_groups,
    CASE treated
        WHEN 1 THEN {{ mix[1][0] }} * {{ matched }} + {{ mix[1][1] }} * {{ lent }}
        ELSE {{ mix[0][0] }} * {{ matched }} + {{ mix[0][1] }} * {{ lent }}
    END AS weight,
    cate,
    {%+ if not matching.has_distance %}CAST(NULL AS double precision) AS {% endif %}score
{%- for column in kept %},
    kept{{ loop.index0 }} AS {{ column|name }}
{%- endfor +%}
FROM {{ links }}
{% if design.overlapping %}
LEFT JOIN (SELECT unit_id, n_groups, lent AS all_lent FROM {{ pooled }}) AS pooled USING (unit_id)
WHERE is_main IS NOT FALSE
{% endif %}
