{# The table `scores`. gamma<a> is a unit's doubly robust score for arm a: the predicted outcome,
   plus, if the unit is in that arm, its residual over its propensity. An unsupported unit has
   no score for an arm that it had almost no chance of. #}
WITH units AS (
    SELECT *, CASE
        WHEN arm IS NULL OR y IS NULL THEN 'missing'
{% if overlap in ("trim", "withhold") %}
        WHEN {% for arm in arms %}e{{ arm }} < {{ floors[arm] }}{% if not loop.last %} OR {% endif %}{% endfor +%}
            THEN {% if overlap == "trim" %}'trimmed'{% else %}'unsupported'{% endif +%}
{% endif %}
        ELSE 'scored'
    END AS status
    FROM {{ table }} AS source
{% if fitted %}
    LEFT JOIN {{ fitted }} AS fitted USING (row_index)
{% endif %}
)
SELECT unit_id, arm, y AS outcome, status, fold{% if is_clustered %}, cluster_id{% endif +%}
{%- for arm in arms %}, e{{ arm }}{% endfor %}
{%- for arm in arms %}, mu{{ arm }}{% endfor %}
{%- for arm in arms %},
    CASE WHEN status = 'scored' OR (status = 'unsupported' AND e{{ arm }} >= {{ floors[arm] }}) THEN mu{{ arm }}
        + CASE WHEN arm = {{ arm }} THEN (y - mu{{ arm }}) / nullif(greatest(e{{ arm }}, {{ floors[arm] }}), 0) ELSE 0 END
    END AS gamma{{ arm }}
{%- endfor %}
{%- for column, stored in carried %},
    {{ column.ref }} AS {{ stored|name }}
{%- endfor +%}
FROM units
