{# The log-likelihood's gradient along the intercept and each number. #}
{% from "macros/logistic.sql" import fitted %}
SELECT sum(treated - chance) AS residual
{%- for ordinal in ordinals %},
    sum((treated - chance) * r{{ ordinal }}) AS r{{ ordinal }}
{%- endfor +%}
FROM (
{{ fitted(units, score) }}) AS fitted
