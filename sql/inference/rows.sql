{# The weighted units as numbers, for a model that is fitted in Python. #}
SELECT group_id, CASE WHEN treated THEN 1 ELSE 0 END AS treated, weight
{%- if with_outcome %}, outcome{% endif %}
{%- for ordinal in range(count) %}, CAST(v{{ ordinal }} AS {{ engine.double }}) AS v{{ ordinal }}{% endfor +%}
FROM {{ table }}
ORDER BY group_id
