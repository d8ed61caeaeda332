{# What a rule is worth. Each unit is given the action of the rule learned without its fold, and
   that is compared with giving every unit the same action. #}
{% import "macros/rules.sql" as rules %}
{% set actions = range(task.actions|length) %}
{% set size = "size"|name if task.is_clustered else none %}
WITH chosen AS (
    SELECT cluster,{% for action in actions %} r{{ action }},{% endfor +%}
        CASE fold
{% for each in held_out %}
            WHEN {{ loop.index0 }} THEN {{ rules.action(each, columns, actions) }}
{% endfor %}
        END AS held_out
    FROM {{ task.units }} AS units
    {{ engine.evaluate_once() }}
),
earned AS (
{% set total %}{% if task.is_clustered %}sum{% endif %}{% endset %}
    SELECT
{% for action in actions %}
        {{ total }}(r{{ action }}) AS always{{ action }},
{% endfor %}
        {{ total }}({{ rules.reward_of("held_out"|name, actions) }}) AS rule,
        CAST({{ total }}(1) AS {{ engine.double }}) AS size
    FROM chosen
{% if task.is_clustered %}
    GROUP BY cluster
{% endif %}
)
SELECT count(*) AS n,
{% for action in actions %}
    {{ rules.moments("always" ~ action, ("always" ~ action)|name, size) }},
{% set gain %}rule - always{{ action }}{% endset %}
    {{ rules.moments("gain" ~ action, gain, size) }},
{% endfor %}
    {{ rules.moments("rule", "rule"|name, size) }}
FROM earned
