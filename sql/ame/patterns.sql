{# The pool: each distinct pattern of covariates, with its units in each arm. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT {{ keys.words(units.book) }},
    CAST(sum(treated) AS integer) AS n_treated,
    CAST(count(*) - sum(treated) AS integer) AS n_control
FROM {{ units.table }}
WHERE {{ unit.in_pool(units) }}
GROUP BY {{ keys.words(units.book) }}
{{ engine.cluster_by("sum(treated) > 0"|safe) }}
