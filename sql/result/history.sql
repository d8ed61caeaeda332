{# A run's effects with its time, as the first rows of a history or as more. #}
{% if into %}
INSERT INTO {{ into }} (finished_at{% for column in columns %}, {{ column|name }}{% endfor %})
{% endif %}
SELECT CAST({{ time|text }} AS timestamp) AS finished_at{% for column in columns %}, {{ column|name }}{% endfor +%}
FROM {{ rows }} AS effects
