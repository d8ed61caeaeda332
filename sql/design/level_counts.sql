{# The rows of each level of a term, matched or not, and how many of them are treated. #}
{% import "macros/keys.sql" as keys %}
SELECT CAST({{ keys.cell(factor, book) }} AS bigint) AS level, count(*) AS n_rows,
    CAST(sum(treated) AS bigint) AS n_treated
FROM {{ rows }}
WHERE in_pool
GROUP BY 1
