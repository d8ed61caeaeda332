{# Each unit in each period in which it has every outcome. With events, that is every period. #}
{% import "panel/macros.sql" as read %}
{% set covariates %}{% for column in columns.covariates %}, {{ column.ref }} AS v{{ loop.index0 }}{% endfor %}{% endset %}
WITH dated AS (
    SELECT {{ read.key(columns.event_id) }} AS unit_id, period{% if not events %}{{ covariates }}{% endif %}
{%- for column in columns.outcomes %},
        {%+ if fills %}coalesce({{ read.outcome(column) }}, 0){% else %}{{ read.outcome(column) }}{% endif %} AS y{{ loop.index0 }}
{%- endfor +%}
    FROM {{ events or rows }} AS source
    JOIN {{ periods }} AS periods ON moment = {{ read.moment(columns.time) }}
),
known AS (
    SELECT * FROM dated
    WHERE {% for column in columns.outcomes %}y{{ loop.index0 }} IS NOT NULL{% if not loop.last %} AND {% endif %}{% endfor +%}
)
{% if events %}
SELECT grid.*{% for column in columns.outcomes %}, coalesce(y{{ loop.index0 }}, 0) AS y{{ loop.index0 }}{% endfor +%}
FROM (
    SELECT {{ read.key(columns.id) }} AS unit_id, numbers.id - 1 AS period{{ covariates }}
    FROM {{ rows }} AS source
    CROSS JOIN {{ engine.numbers(size) }}
) AS grid
LEFT JOIN (
    SELECT unit_id, period{% for column in columns.outcomes %}, sum(y{{ loop.index0 }}) AS y{{ loop.index0 }}{% endfor +%}
    FROM known
    GROUP BY unit_id, period
) AS sums ON sums.unit_id = grid.unit_id AND sums.period = grid.period
{% else %}
SELECT * FROM known
{% endif %}
