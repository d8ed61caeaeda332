{# Each arm's rows in a group, and the mean and variance of their outcomes. #}
{% import "macros/units.sql" as unit %}
SELECT count(CASE WHEN treated = 0 THEN 1 END) AS control, count(CASE WHEN treated = 1 THEN 1 END) AS treated
{%- for column in design.outcomes %},
    avg({{ column|name }}) AS {{ ("mean_" ~ column)|name }}, var_pop({{ column|name }}) AS {{ ("variance_" ~ column)|name }}
{%- endfor +%}
FROM {{ design.rows }}
WHERE {{ unit.grouped(design.spec) }}
