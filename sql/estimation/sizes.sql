{# For each subgroup and arm, before matching: the rows that could have been matched, and the mean
   of each outcome. #}
{% import "macros/units.sql" as unit %}
SELECT subgroup, treated, count(CASE WHEN in_pool THEN 1 END) AS n_rows
{%- for outcome, ordinal in columns %},
    {{ unit.mean(unit.target(outcome, ordinal), design.spec) }} AS mean{{ loop.index0 }}
{%- endfor +%}
FROM {{ design.members }}
WHERE is_usable AND is_main IS NOT FALSE
GROUP BY subgroup, treated
