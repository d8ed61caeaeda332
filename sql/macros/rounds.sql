{# A round: the patterns whose group, on a covariate set, has both arms and an unmatched unit.
   Semi-joining the arms on the masked key is a GROUP BY ... HAVING, at a third of the cost. #}
{% import "macros/keys.sql" as keys %}

{% macro masked(masks) -%}
{% for mask in masks %}{% if mask %}k{{ loop.index0 }} & {{ mask }}{% if masks[loop.index:]|select|first is defined %}, {% endif %}{% endif %}{% endfor %}
{%- endmacro %}

{% macro grouped(round) %}
{% set key = masked(round.masks) %}
FROM {{ round.patterns }}
WHERE ({{ key }}) IN (
    SELECT {{ key }} FROM {{ round.patterns }}
    WHERE n_control > 0 AND ({{ key }}) IN (
        SELECT {{ key }} FROM {{ round.patterns }}
        WHERE n_treated > 0{% if round.needed %} AND {{ keys.has_values(round.needed) }}{% endif +%}
{% if round.replace %}
            AND ({{ key }}) IN (SELECT {{ key }} FROM {{ round.patterns }} WHERE is_new)
{% endif %}
    )
)
{%- endmacro %}

{% macro arm_sizes() -%}
CAST(coalesce(sum(n_treated), 0) AS bigint) AS n_treated,
    CAST(coalesce(sum(n_control), 0) AS bigint) AS n_control
{%- endmacro %}
