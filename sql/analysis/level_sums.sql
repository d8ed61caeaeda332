{# For each subgroup, arm and value of a chunk of covariates: its units (everyone, the matched, and
   what they lend), each also times the raw value of a binned covariate and times its square. #}
{% import "macros/keys.sql" as keys %}
{% macro powers(weight, label, chunk) %}
    CAST(sum({{ weight }}) AS double precision) AS {{ label }}0
{%- for power in (1, 2) %}, {% if chunk.binned -%}
    coalesce(sum({{ weight }}{% for _ in range(power) %} * r{{ chunk.binned.place }}{% endfor %}), 0)
    {%- else %}{{ 0.0 }}{% endif %} AS {{ label }}{{ power }}
{%- endfor %}
{%- endmacro %}
{% set once %}CASE WHEN is_main IS FALSE THEN 0 ELSE 1 END{% endset %}
{% for chunk in chunks %}
SELECT {{ loop.index0 }} AS chunk, part, treated, {{ keys.field(chunk) }} AS value,
{{ powers(once, "everyone"|safe, chunk) }},
{{ powers("matched"|safe, "matched"|safe, chunk) }},
{{ powers("lent"|safe, "lent"|safe, chunk) }}
FROM {{ links }}
WHERE in_pool
GROUP BY 2, 3, 4
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
