{# One variable's sums by arm, by whether matched, and by level. Level 0 is missing, and a measure
   has one other. #}
{% set x %}{% if variable.labels is none %}coalesce(v{{ ordinal }} - {{ variable.origin }}, 0){% else %}{{ 0.0 }}{% endif %}{% endset %}
SELECT CASE WHEN treated THEN 1 ELSE 0 END AS arm,
    CASE WHEN is_matched THEN 1 ELSE 0 END AS matched,
    {%+ if variable.labels is none %}CASE WHEN v{{ ordinal }} IS NULL THEN 0 ELSE 1 END
    {%- else %}coalesce(v{{ ordinal }}, 0){% endif %} AS level,
    count(*) AS n0, sum({{ x }}) AS n1, sum({{ x }} * {{ x }}) AS n2,
    sum(weight) AS w0, sum(weight * {{ x }}) AS w1, sum(weight * {{ x }} * {{ x }}) AS w2,
    sum(weight * weight) AS squares
FROM {{ table }}
GROUP BY 1, 2, 3
