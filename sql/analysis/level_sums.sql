{# For each subgroup, arm and value of a chunk of covariates: its units (everyone, the matched, and
   what they lend). For a binned covariate, each also times the raw value and times its square,
   and the other two terms of the squared weights. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% macro powers(weight, label, chunk) %}
    CAST(sum({{ weight }}) AS double precision) AS {{ label }}0
{%- for power in (1, 2) %}, {% if chunk.binned -%}
    coalesce(sum({{ weight }}{% for _ in range(power) %} * r{{ chunk.binned.place }}{% endfor %}), 0)
    {%- else %}{{ 0.0 }}{% endif %} AS {{ label }}{{ power }}
{%- endfor %}
{%- endmacro %}
{% set once %}{% if overlapping %}CASE WHEN is_main THEN 1 ELSE 0 END{% else %}1{% endif %}{% endset %}
{% for chunk in chunks %}
SELECT {{ loop.index0 }} AS chunk, part, treated, {{ keys.field(chunk) }} AS value,
{{ powers(once, "everyone"|safe, chunk) }},
{{ powers(unit.matched(), "matched"|safe, chunk) }},
{{ powers("lent"|safe, "lent"|safe, chunk) }},
    {%+ if chunk.binned %}sum({{ unit.matched() }} * lent){% else %}{{ 0.0 }}{% endif %} AS crossed,
    {%+ if chunk.binned %}sum(lent * lent){% else %}{{ 0.0 }}{% endif %} AS squared
FROM {{ units }}
WHERE in_pool
GROUP BY 2, 3, 4
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
