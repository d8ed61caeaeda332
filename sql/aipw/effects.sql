{# The moments of each effect, overall or by subgroup. The effect within one arm reweights the
   other arm's residuals by the odds of being in the first. #}
{% import "macros/rules.sql" as rules %}
{% import "macros/values.sql" as values %}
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
    {{ rules.moments("mean" ~ arm, ("gamma" ~ arm)|name) }},
{% if arm %}
{% set contrast %}gamma{{ arm }} - gamma0{% endset %}
{% set reversed %}-{{ within(0, arm) }}{% endset %}
    {{ rules.moments("ATE" ~ arm, contrast) }},
    {{ rules.moments("ATT" ~ arm, within(arm, 0), is_in(arm)) }},
    {{ rules.moments("ATC" ~ arm, reversed, is_in(0)) }},
{% endif %}
{% endfor %}
    count(*) AS n
FROM {{ scores }}
WHERE status = 'scored'
{% if by %}
GROUP BY 1
LIMIT {{ most }}
{% endif %}
