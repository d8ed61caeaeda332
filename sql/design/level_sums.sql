{# For each arm and value of a chunk of covariates, the sums of three weights: 1 for everyone, 1 for
   the matched, and the comparison weight. For a binned covariate, each weight also times the raw
   value and times its square, and the two further terms of a squared weight. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% macro powers(weight, label, chunk) %}
    CAST(sum({{ weight }}) AS {{ engine.double }}) AS {{ label }}0
{%- for power in (1, 2) %}, {% if chunk.binned -%}
    coalesce(sum({{ weight }}{% for _ in range(power) %} * r{{ chunk.binned.ordinal }}{% endfor %}), 0)
    {%- else %}{{ 0.0 }}{% endif %} AS {{ label }}{{ power }}
{%- endfor %}
{%- endmacro %}
{% for chunk in chunks %}
SELECT {{ loop.index0 }} AS chunk, treated, {{ keys.field(chunk) }} AS value,
{{ powers("sample_weight"|name if weighs_everyone and spec.is_weighted else 1, "everyone"|safe, chunk) }},
{{ powers(unit.matched_weight(spec), "matched"|safe, chunk) }},
{{ powers("comparison_weight"|safe, "compared"|safe, chunk) }},
    {%+ if chunk.binned %}sum({{ unit.matched_weight(spec) }} * comparison_weight){% else %}{{ 0.0 }}{% endif %} AS crossed,
    {%+ if chunk.binned %}sum(comparison_weight * comparison_weight){% else %}{{ 0.0 }}{% endif %} AS squared,
    count(CASE WHEN {{ unit.matched() }} = 1 THEN 1 END) AS n_matched
FROM {{ rows }}
WHERE in_pool
GROUP BY 2, 3
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
