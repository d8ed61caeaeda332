{# The table `scores`. gamma<a> is a unit's doubly robust score for arm a: the predicted outcome,
   plus, if the unit is in that arm, its residual over its propensity. #}
WITH units AS (
    SELECT *, CASE
        WHEN arm IS NULL OR y IS NULL THEN 'missing'
{% if trims %}
        WHEN least({% for arm in arms %}e{{ arm }}{% if not loop.last %}, {% endif %}{% endfor %}) < {{ floor }} THEN 'trimmed'
{% endif %}
        ELSE 'scored'
    END AS status
    FROM {{ table }} AS source
{% if fitted %}
    LEFT JOIN {{ fitted }} AS fitted USING (row_index)
{% endif %}
)
SELECT unit_id, arm, y AS outcome, status, fold
{%- for arm in arms %}, e{{ arm }}{% endfor %}
{%- for arm in arms %}, mu{{ arm }}{% endfor %}
{%- for arm in arms %},
    CASE WHEN status = 'scored' THEN mu{{ arm }}
        + CASE WHEN arm = {{ arm }} THEN (y - mu{{ arm }}) / nullif(greatest(e{{ arm }}, {{ floor }}), 0) ELSE 0 END
    END AS gamma{{ arm }}
{%- endfor %}
{%- for column, stored in carried %},
    {{ column.ref }} AS {{ stored|name }}
{%- endfor +%}
FROM units
