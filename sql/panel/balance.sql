{# Each arm's mean and mean square of each measure, less an origin that keeps the squares small.
   Before matching, a cohort's controls together
   weigh as much as its adopters. #}
WITH weighted AS (
    SELECT stack.*, coalesce(weight, 0) AS weight_after,
        CASE treated WHEN 1 THEN 1 ELSE n_treated / n_control END AS weight_before
    FROM {{ stack }} AS stack
    JOIN (
        SELECT cohort, CAST(sum(treated) AS {{ engine.double }}) AS n_treated, count(*) - sum(treated) AS n_control
        FROM {{ stack }}
        GROUP BY cohort
    ) AS sizes ON sizes.cohort = stack.cohort
    LEFT JOIN (SELECT row_id, sum(weight) AS weight FROM {{ members }} GROUP BY row_id) AS weights ON weights.row_id = stack.row_id
),
origins AS (
    SELECT {% for each in measures %}avg({{ each.column }}) AS origin{{ loop.index0 }}{% if not loop.last %}, {% endif %}{% endfor %} FROM {{ stack }}
)
SELECT treated
{%- for each in measures %}
{%- set at = loop.index0 %}
{%- set x %}({{ each.column }} - origin{{ at }}){% endset %},
    max(origin{{ at }}) AS origin{{ at }}
{%- for when in ("before"|safe, "after"|safe) %}
{%- set total %}nullif(sum(CASE WHEN {{ x }} IS NOT NULL THEN weight_{{ when }} END), 0){% endset %},
    sum(weight_{{ when }} * {{ x }}) / {{ total }} AS mean_{{ when }}{{ at }},
    sum(weight_{{ when }} * {{ x }} * {{ x }}) / {{ total }} AS square_{{ when }}{{ at }}
{%- endfor %}
{%- endfor +%}
FROM weighted CROSS JOIN origins
GROUP BY treated
