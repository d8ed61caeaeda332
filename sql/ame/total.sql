{# The units of each arm: in the pool, or newly matched in one round. #}
{% import "macros/rounds.sql" as rounds %}
SELECT {{ rounds.arm_sizes() }}
FROM {{ patterns }}
WHERE is_new{% if iteration is defined %} AND iteration = {{ iteration }}{% endif %}
