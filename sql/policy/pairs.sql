{# Summed gains by fold and two chunks of the key, which hold every pair of their features. #}
{% import "macros/keys.sql" as keys %}
SELECT (({{ keys.field(first) }} * {{ second.mask + 1 }} + {{ keys.field(second) }}) * {{ task.folds }} + fold) AS cell,
{% for action in range(1, task.actions|length) %}
    sum(gain{{ action }}) AS gain{{ action }},
{% endfor %}
    count(*) AS n_units
FROM {{ packed }}
GROUP BY 1
