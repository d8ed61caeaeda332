{# For each subgroup, arm and cluster: the two parts of its rows' weight, and each series summed
   under them. The series are those of groups.sql. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
WITH series AS (
    SELECT subgroup, treated, cluster_id, {{ unit.matched_weight(design.spec) }} AS matched, comparison_weight AS compared
{%- for column in columns %},
        {{ unit.target(*targets_of[column]) }} AS s{{ column }}
{%- if formulas %},
        {{ unit.target(*targets_of[column]) }} - CASE treated
            WHEN 1 THEN {{ keys.formula(formulas[column][1]) }}
            ELSE {{ keys.formula(formulas[column][0]) }}
        END AS s{{ columns|length + column }}
{%- endif %}
{%- endfor +%}
    FROM {{ design.rows }}
    WHERE {{ unit.grouped(design.spec) }}
    {{ engine.evaluate_once() }}
)
SELECT subgroup, treated, cluster_id, CAST(sum(matched) AS {{ engine.double }}) AS matched, sum(compared) AS compared
{%- for s in series %},
    sum(matched * s{{ s }}) AS matched{{ s }}, sum(compared * s{{ s }}) AS compared{{ s }}
{%- endfor +%}
FROM series
GROUP BY subgroup, treated, cluster_id
