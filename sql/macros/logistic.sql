{# The logistic model. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}

{# Bounded, since Postgres raises an error where exp underflows. #}
{% macro chance(logit) %}1 / (1 + exp(-greatest(-300, least(300, {{ logit }})))){% endmacro %}

{# The usable units, each with its chance of treatment under a model. #}
{% macro fitted(units, score) %}
    SELECT treated, {{ keys.coded(units.book) }}, {{ chance(keys.predict(score)) }} AS chance
    FROM {{ units.table }}
    WHERE {{ unit.usable(units) }}
    {{ engine.evaluate_once() }}
{% endmacro %}
