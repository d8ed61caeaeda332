{# By arm, how many units there are, and how many were given a propensity below the floor. #}
SELECT count(*) AS n_units,
    count(CASE WHEN {% for arm in arms %}e{{ arm }} < {{ floor }}{% if not loop.last %} OR {% endif %}{% endfor %} THEN 1 END)
        AS n_extreme
FROM {{ table }}
WHERE arm IS NOT NULL AND y IS NOT NULL
GROUP BY arm
