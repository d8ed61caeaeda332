{# The log-likelihood's gradient along the intercept and each number. #}
{% from "macros/logistic.sql" import fitted %}
SELECT sum(treated - chance) AS residual
{%- for place in places %},
    sum((treated - chance) * r{{ place }}) AS r{{ place }}
{%- endfor +%}
FROM (
{{ fitted(units, score) }}) AS fitted
