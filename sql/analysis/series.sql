{# The links with their series s0, s1, ...: each outcome column, then each one's residual. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT *
{%- for column in range(design.n_columns) %},
    {{ unit.target(design.outcome, column) }} AS s{{ column }}
{%- endfor %}
{%- for control, treated in expected %},
    {{ unit.target(design.outcome, loop.index0) }} - CASE
        WHEN iteration IS NULL THEN NULL
        WHEN treated = 1 THEN {{ keys.predict(treated) }}
        ELSE {{ keys.predict(control) }}
    END AS s{{ design.n_columns + loop.index0 }}
{%- endfor +%}
FROM (
{{ links }}
) AS links
