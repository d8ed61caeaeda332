{# The sums behind the signed-rank test or, with `listed`, the ranks themselves. Differences are
   counted in steps, so that rounding error breaks no tie. Ties share their mean rank. #}
WITH sizes AS (
    SELECT floor(abs(difference + {{ shift }}) / {{ resolution }} + {{ 0.5 }}) AS size,
        count(*) AS n_pairs,
        count(CASE WHEN difference + {{ shift }} > 0 THEN 1 END) AS n_positive
    FROM {{ contrasts }}
    GROUP BY 1
),
ranked AS (
    SELECT *,
        CAST(sum(n_pairs) OVER (ORDER BY size ROWS UNBOUNDED PRECEDING) AS {{ engine.double }})
            - (n_pairs - 1) / {{ 2.0 }} AS ordinal
    FROM sizes
{% if not ranks_zeros %}
    WHERE size > 0
{% endif %}
)
{% if listed %}
SELECT ordinal, n_pairs FROM ranked WHERE size > 0 ORDER BY ordinal
{% else %}
SELECT CAST(coalesce(sum(n_pairs), 0) AS bigint) AS n_pairs,
    coalesce(sum(n_positive * ordinal), 0) AS positive,
    coalesce(sum(n_pairs * ordinal), 0) AS total,
    coalesce(sum(n_pairs * ordinal * ordinal), 0) AS squares
FROM ranked
WHERE size > 0
{% endif %}
