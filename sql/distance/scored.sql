{# The units with their scores, from a formula, a table of logits, the user's column, or nowhere.
   A probability is rounded, since engines may differ in the last digit of exp. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% import "macros/values.sql" as values %}
{% from "macros/logistic.sql" import chance %}
{% set is_fitted = origin in ("flexible", "formula", "table") %}
{% set probability %}floor({{ chance("measure"|name) }} * {{ 2.0 ** 48 }} + {{ 0.5 }}) / {{ 2.0 ** 48 }}{% endset %}
{% set position %}{% if is_fitted and on_probability %}{{ probability }}{% else %}measure{% endif %}{% endset %}
SELECT *,
    {{ position }} AS position,
{% if origin %}
    CASE WHEN is_usable THEN {% if is_fitted %}{{ probability }}{% else %}measure{% endif %} END AS score,
{% else %}
    CAST(NULL AS {{ engine.double }}) AS score,
{% endif %}
{% if support %}
    is_usable AND {{ position }} NOT BETWEEN {{ support[0] }} AND {{ support[1] }} AS is_trimmed
{% else %}
    FALSE AS is_trimmed
{% endif %}
FROM (
    SELECT units.*,
{% if units.ordinal != "ordinal" %}
        CAST(unit_id AS bigint) AS ordinal,
{% endif %}
        {{ unit.usable(units) }} AS is_usable,
{% if origin == "flexible" %}
        {{ keys.formula(logit) }} AS measure
{% elif origin == "formula" %}
        {{ keys.predict(logit) }} AS measure
{% elif origin == "table" %}
        logit AS measure
{% elif origin == "column" %}
        {{ values.number(column) }} AS measure
{% else %}
        {{ 0.0 }} AS measure
{% endif %}
    FROM {{ units.table }} AS units
{% if origin == "table" %}
    LEFT JOIN {{ logits }} ON scored_ordinal = {{ units.ordinal|name }}
{% endif %}
    {{ engine.evaluate_once() }}
) AS measured
