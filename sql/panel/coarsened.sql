{# The stack as it is matched: with measures in their cohort's own bins, or summed up in its score. #}
SELECT row_id, stack.cohort, treated, history
{%- for column in categories %}, {{ column.ref }}{% endfor %}
{%- for each in binned %},
{% set at = loop.index0 %}
    CASE{% for n in range(each.bins - 1) %} WHEN {{ each.column }} < cut{{ at }}_{{ n }} THEN {{ n }}{% endfor %} WHEN {{ each.column }} IS NOT NULL THEN {{ each.bins - 1 }} END AS {{ each.column }}
{%- endfor %}
{%- if scored %},
    0{% for each in scored %} + coalesce(slope{{ loop.index0 }} * ({{ each.column }} - mean{{ loop.index0 }}), 0){% endfor %} AS score
{%- endif +%}
FROM {{ stack }} AS stack
JOIN {{ learned }} AS learned ON learned.cohort = stack.cohort
