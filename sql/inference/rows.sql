{# The weighted units as numbers, for a model that is fitted in Python. #}
SELECT group_id, CASE WHEN treated THEN 1 ELSE 0 END AS treated, weight
{%- if with_outcome %}, outcome{% endif %}
{%- for place in range(count) %}, CAST(v{{ place }} AS {{ engine.double }}) AS v{{ place }}{% endfor +%}
FROM {{ table }}
ORDER BY group_id
