{# Each kind of unit, known by its first, with the means of its steps and of their products. #}
{% import "panel/macros.sql" as read %}
SELECT min(unit_number) AS kind, min(unit_id) AS first_unit, {{ read.kind(covariates) }}, count(*) AS n_units
{%- for at in outcomes %}
{%- for t in range(panel.calendar.size) %},
    avg(step{{ at }}_{{ t }}) AS y{{ at }}_{{ t }}
{%- endfor %}
{%- for s, t in pairs %},
    sum(step{{ at }}_{{ s }} * step{{ at }}_{{ t }}) / count(*) AS yy{{ at }}_{{ s }}_{{ t }}
{%- endfor %}
{%- endfor +%}
FROM {{ paths }}
GROUP BY {{ read.kind(covariates) }}
