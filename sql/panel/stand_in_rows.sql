{# The stand-ins' rows, as in rows.sql: the periods and covariates are those of a unit of their kind. #}
SELECT stand_in AS unit_id, points.period
{%- for column in covariates %}, panel.{{ column.ref }}{% endfor %}
{%- for at in outcomes %}, points.y{{ at }}{% endfor +%}
FROM {{ panel.rows }} AS panel
JOIN {{ kinds }} AS kinds ON first_unit = panel.unit_id
JOIN {{ points }} AS points ON points.kind = kinds.kind AND points.period = panel.period
