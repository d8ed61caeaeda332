{# The log-likelihood's gradient and curvature at each value of each chunk of categories. #}
{% import "macros/keys.sql" as keys %}
{% from "macros/logistic.sql" import fitted %}
WITH fitted AS (
    SELECT {{ keys.words(units.book) }}, treated, chance FROM (
{{ fitted(units, score) }}    ) AS fitted
)
{% for chunk in chunks %}
SELECT {{ loop.index0 }} AS chunk, {{ keys.field(chunk) }} AS value,
    sum(treated - chance) AS residual, sum(chance * (1 - chance)) AS curvature
FROM fitted
GROUP BY 2
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
