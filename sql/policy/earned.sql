{# By the action that a rule gives: the units, and their total reward. #}
{% import "macros/rules.sql" as rules %}
SELECT given, count(*) AS n_units, sum({{ rules.reward_of("given"|name, task.actions) }}) AS reward
FROM (
    SELECT *, {{ rules.action(rule, columns, range(task.actions|length)) }} AS given
    FROM {{ task.units }} AS units
    {{ engine.evaluate_once() }}
) AS chosen
GROUP BY given
