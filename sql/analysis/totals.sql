{# For each subgroup and arm, the sums behind every estimand's mean and variance.
   A unit's weight is some mix of `matched` (1 or 0) and `lent`, so its square has three terms. #}
WITH units AS (
{% if design.overlapping %}
    SELECT part, treated, max(matched) AS matched, sum(lent) AS lent,
{% for column in range(design.n_columns) %}
        min(s{{ column }}) AS s{{ column }},
{% endfor %}
{% for s in design.series %}
        coalesce(max(CASE WHEN is_main THEN noise{{ s }} END), avg(noise{{ s }})) AS noise{{ s }},
{% endfor %}
        bool_or(is_main IS NOT FALSE) AS is_main
    FROM {{ links }}
    WHERE in_pool
    GROUP BY part, treated, unit_id
{% else %}
    SELECT * FROM {{ links }} WHERE in_pool
{% endif %}
)
SELECT part, treated,
{% for column in range(design.n_columns) %}
    sum(matched * s{{ column }}) AS y{{ column }}_matched,
    sum(lent * s{{ column }}) AS y{{ column }}_lent,
{% endfor %}
{% for s in design.series %}
    coalesce(sum(noise{{ s }} * matched), 0) AS noise{{ s }}_matched,
    coalesce(sum(noise{{ s }} * matched * lent), 0) AS noise{{ s }}_crossed,
    coalesce(sum(noise{{ s }} * lent * lent), 0) AS noise{{ s }}_squared,
{% endfor %}
{% if design.series %}
    count(CASE WHEN matched + lent > 0 AND noise0 IS NULL THEN 1 END) AS n_without_noise,
{% endif %}
    count(CASE WHEN is_main IS NOT FALSE THEN 1 END) AS n_units,
    CAST(sum(matched) AS bigint) AS n_matched,
    sum(lent) AS n_lent,
    sum(matched * lent) AS n_crossed,
    sum(lent * lent) AS n_squared
FROM units
GROUP BY part, treated
