{# The estimand's mean difference, and its variance when treatment is dealt at random within groups.
   `concentration` is near 1 when one group holds all of that variance. `known_variance` is the
   same variance once the `estimate` is taken from each treated unit's outcome. #}
WITH parts AS (
    SELECT difference, varies, {{ targets[0] }} * n_control + {{ targets[1] }} * n_treated AS size,
        spread * ({{ 1.0 }} / n_treated + {{ 1.0 }} / n_control) AS variance,
        {{ estimate }} * ({{ estimate }} - 2 * difference) / (n_treated + n_control - 1) AS change,
        least(n_treated, n_control) AS n_fewer
    FROM {{ contrasts }}
),
sized AS (SELECT *, variance * size * size AS part FROM parts)
SELECT sum(size * difference) / sum(size) AS difference,
    sum(part) / sum(size) / sum(size) AS null_variance,
    greatest(sum(part + change * size * size) / sum(size) / sum(size), 0) AS known_variance,
    avg(abs(difference)) AS mean_gap,
    max(part / n_fewer) / nullif(sum(part), 0) AS concentration,
    var_samp(difference) AS spread,
    CAST(sum(size) AS bigint) AS size,
    count(CASE WHEN varies THEN 1 END) AS n_varying
FROM sized
