{# By the truly best action and the one that a rule gives: the units, and what they forgo.
   Where actions tie, the one given counts as the best. #}
{% import "macros/rules.sql" as rules %}
WITH chosen AS (
    SELECT *, {{ rules.action(rule, columns, actions) }} AS given,
        {%+ if minimize %}least{% else %}greatest{% endif %}({% for action in actions %}r{{ action }}{% if not loop.last %}, {% endif %}{% endfor %}) AS top
    FROM {{ units }} AS units
)
SELECT given,
    CASE top WHEN {{ rules.reward_of("given"|name, actions) }} THEN given
        {%- for action in actions %} WHEN r{{ action }} THEN {{ action }}{% endfor %} END AS best,
    count(*) AS n_units,
    sum(abs(top - {{ rules.reward_of("given"|name, actions) }})) AS regret
FROM chosen
GROUP BY 1, 2
