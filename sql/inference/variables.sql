{# The units that could be matched, with each variable as a number in v0, v1, ...: a measure's
   value, or the place of a category's level from 1. NULL is missing. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/values.sql" as values %}
{% macro value(v) %}
{% if v.covariate and v.labels is none %}r{{ v.covariate.ordinal }} + {{ v.origin }}
{%- elif v.covariate %}nullif(nullif({{ keys.field(v.covariate) }}, 0), {{ v.covariate.null_code }})
{%- elif v.labels is none %}{{ values.number(v.column) }}
{%- elif v.texts %}{{ engine.ordinal_among(values.as_text(values.comparable(v.column.ref, v.column.kind)), v.texts) }}
{%- else %}CAST(NULL AS bigint)
{%- endif %}
{% endmacro %}
{% macro held_by(table) %}
{% for v in variables %}{% if v.table == table %}, {{ value(v) }} AS v{{ loop.index0 }}{% endif %}{% endfor %}
{% endmacro %}
SELECT {% if is_for_model %}unit_id, group_id, outcome, {% endif %}treated, is_matched, weight
{%- for v in variables %}, v{{ loop.index0 }}{% endfor +%}
FROM (
    SELECT unit_id, group_id, outcome, treated, status = 'matched' AS is_matched, weight{{ held_by(units) }}
    FROM {{ units }} AS units
    WHERE {% if is_for_model %}weight > 0{% else %}status IN ('matched', 'unmatched', 'trimmed'){% endif +%}
) AS pool
{% for table in others %}
JOIN (SELECT unit_id{{ held_by(table) }} FROM {{ table }} AS source) AS other{{ loop.index0 }} USING (unit_id)
{% endfor %}
