{# The units of each arm that the latest rounds newly matched. #}
{% import "macros/rounds.sql" as rounds %}
SELECT iteration AS ordinal, {{ rounds.arm_sizes() }}
FROM {{ matched }}
WHERE iteration > {{ since }}
GROUP BY iteration
