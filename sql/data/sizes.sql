{# How many levels each column has. #}
SELECT ordinal,
    count(text) AS n_levels,
    CAST(sum(n_rows) AS bigint) AS n_rows,
    CAST(sum(CASE WHEN text IS NULL THEN 0 ELSE n_rows END) AS bigint) AS n_present
FROM {{ levels }}
GROUP BY ordinal
