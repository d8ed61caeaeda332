{# A run's effects with its time, as rows of a history. #}
SELECT CAST({{ time|text }} AS timestamp) AS finished_at{% for column in columns %}, {{ column|name }}{% endfor +%}
FROM {{ rows }} AS effects
