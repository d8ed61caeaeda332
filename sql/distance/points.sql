{# One arm's narrow columns, for a solver in Python. Only Mahalanobis needs the covariates. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT ordinal, {{ unit.distinct_draw(units) }} AS draw, position
{%- if wide %}, treated, y, {{ keys.coded(units.book) }}
{%- else %}
{%- for mask in constraints.masks %}{% if mask %}, k{{ loop.index0 }}{% endif %}{% endfor %}
{%- for covariate, width in constraints.calipers %}, r{{ covariate.ordinal }}{% endfor %}
{%- endif %}
{%- if constraints.needed %},
    CASE WHEN {{ keys.has_values(constraints.needed) }} THEN 1 ELSE 0 END AS is_eligible
{%- endif +%}
FROM (
{{ scored }}
) AS scored
WHERE treated = {{ arm }} AND is_usable AND NOT is_trimmed
