{# The groups, in cells of similar size (eight to a doubling) and similar CATE. #}
{% from "macros/histogram.sql" import bin %}
SELECT avg(size) AS size, avg(cate) AS cate, count(*) AS n
FROM (
    SELECT CAST(n_treated + n_control AS {{ engine.double }}) AS size, cate FROM {{ tables.groups }}
) AS groups
GROUP BY floor(ln(size) / ln({{ 2.0 }}) * 8 + {{ 0.5 }}), {{ bin("cate"|name, axis) }}
ORDER BY 3 DESC, 1, 2
