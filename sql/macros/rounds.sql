{# A round: the patterns whose group, on a covariate set, has both arms and an unmatched unit.
   Semi-joining the arms on the masked key is a GROUP BY ... HAVING, at half the cost. #}
{% import "macros/keys.sql" as keys %}

{% macro grouped(round) %}
{% set patterns, masks = round.patterns, round.masks %}
{# The smaller arm goes in the hash table. #}
{% set few, many = ("n_treated"|name, "n_control"|name)[::1 if round.fewer_treated else -1] %}
{% set partners %}
(
        SELECT * FROM {{ patterns }} AS pool
        WHERE {{ few }} > 0{% if round.needed %} AND {{ keys.has_values(round.needed) }}{% endif +%}
{% if round.replace %}
            AND {{ engine.shares_key(masks, unmatched(patterns)) }}
{% endif %}
    )
{%- endset %}
{% if round.is_exact %}
{# On every covariate, each pattern is a group. #}
SELECT * FROM {{ patterns }}
WHERE n_treated > 0 AND n_control > 0 AND {{ keys.has_values(round.needed) }}
{%- else %}
WITH found AS MATERIALIZED (
    SELECT * FROM {{ patterns }} AS pool
    WHERE {{ many }} > 0 AND {{ engine.shares_key(masks, partners) }}
)
SELECT * FROM found
UNION ALL
SELECT * FROM {{ patterns }} AS pool
WHERE {{ many }} = 0 AND {{ engine.shares_key(masks, "found"|name) }}
{%- endif %}
{%- endmacro %}

{% macro unmatched(patterns) %}(SELECT * FROM {{ patterns }} WHERE is_new){% endmacro %}

{% macro arm_sizes() -%}
CAST(coalesce(sum(n_treated), 0) AS bigint) AS n_treated,
    CAST(coalesce(sum(n_control), 0) AS bigint) AS n_control
{%- endmacro %}
