{# The moments of each effect, overall or by subgroup, over the units that have the scores it
   needs. The effect within one arm reweights the other arm's residuals by the odds of being in
   the first. #}
{% import "macros/rules.sql" as rules %}
{% import "macros/values.sql" as values %}
{% macro if_compared(arm, x) %}CASE WHEN gamma{{ arm }} - gamma0 IS NOT NULL THEN {{ x }} END{% endmacro %}
{% macro is_in(arm) %}CASE WHEN arm = {{ arm }} THEN {{ 1.0 }} ELSE 0 END{% endmacro %}
{% macro within(own, other) -%}
CASE arm WHEN {{ own }} THEN outcome - mu{{ other }}
        WHEN {{ other }} THEN e{{ own }} * (mu{{ other }} - gamma{{ other }}) ELSE 0 END
{%- endmacro %}
SELECT
{% if by %}
    {{ values.as_text(values.comparable(by.ref, by.kind)) }} AS text,
{% endif %}
{% for arm in arms %}
    count(CASE WHEN arm = {{ arm }} THEN 1 END) AS n{{ arm }},
    count(gamma{{ arm }}) AS scored{{ arm }},
    count(CASE WHEN arm = {{ arm }} THEN gamma{{ arm }} END) AS own{{ arm }},
    count(CASE WHEN arm = 0 THEN gamma{{ arm }} END) AS scored_controls{{ arm }},
    {{ rules.moments("mean" ~ arm, ("gamma" ~ arm)|name) }},
{% if arm %}
{% set contrast %}gamma{{ arm }} - gamma0{% endset %}
{% set reversed %}-{{ within(0, arm) }}{% endset %}
    count({{ contrast }}) AS compared{{ arm }},
    count(CASE WHEN arm = {{ arm }} THEN {{ contrast }} END) AS treated{{ arm }},
    count(CASE WHEN arm = 0 THEN {{ contrast }} END) AS controls{{ arm }},
    {{ rules.moments("ATE" ~ arm, contrast) }},
    {{ rules.moments("ATT" ~ arm, if_compared(arm, within(arm, 0)), if_compared(arm, is_in(arm))) }},
    {{ rules.moments("ATC" ~ arm, if_compared(arm, reversed), if_compared(arm, is_in(0))) }},
{% endif %}
{% endfor %}
    count(*) AS n
FROM {{ scores }}
WHERE status IN ('scored', 'unsupported')
{% if by_cluster %}
GROUP BY {% if by %}1, {% endif %}cluster_id
{% elif by %}
GROUP BY 1
LIMIT {{ most }}
{% endif %}
