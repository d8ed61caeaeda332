{# The links, with the residual from the model of each column of a matched unit's outcome. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT *
{%- for control, treated in expected %},
    {{ unit.target(design.outcome, loop.index0) }} - CASE
        WHEN iteration IS NULL THEN NULL
        WHEN treated = 1 THEN {{ keys.predict(treated) }}
        ELSE {{ keys.predict(control) }}
    END AS residual{{ loop.index0 }}
{%- endfor +%}
FROM (
{{ links }}
) AS links
