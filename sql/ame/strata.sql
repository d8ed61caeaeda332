{# The units, with the stratum of their propensity score in the key. #}
{% import "macros/keys.sql" as keys %}
{% set word = "k" ~ book.strata.word %}
SELECT {% for column in columns if column != word %}{{ column|name }}, {% endfor +%}
    {%+ if word in columns %}{{ word|name }} + {% endif %}CAST({{ keys.stratum("log_odds"|name, strata.cuts) }} AS bigint) * {{ 2 ** book.strata.shift }} AS {{ word|name }}
FROM (
    SELECT *, {{ keys.formula(strata.score) }} AS log_odds
    FROM {{ table }}
    {{ engine.evaluate_once() }}
) AS scored
