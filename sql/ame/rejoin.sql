{# With replacement: for each round, the patterns matched earlier that share a group with one
   that it newly matched. The covariates common to these rounds narrow the search first. #}
{% import "macros/keys.sql" as keys %}
{% set first, last = rounds|min, rounds|max %}
WITH newly AS {{ engine.materialized }}(
    SELECT * FROM {{ matched }} WHERE iteration BETWEEN {{ first }} AND {{ last }}
),
near AS {{ engine.materialized }}(
    SELECT * FROM {{ matched }} AS pool
    WHERE iteration < {{ last }}{% if common.masks|max %} AND {{ engine.shares_key(common.masks, "newly"|name) }}{% endif +%}
)
{% for iteration, kept in rounds.items() %}
{% set own %}(SELECT * FROM newly WHERE iteration = {{ iteration }}){% endset %}
SELECT {{ keys.words(kept) }}, n_treated, n_control, {{ iteration }} AS iteration
FROM near AS pool
WHERE iteration < {{ iteration }} AND {{ engine.shares_key(kept.masks, own) }}
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
