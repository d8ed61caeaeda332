{# By arm, the counts that validation and the summary need. #}
SELECT arm, count(*) AS n_rows, count(y) AS n_usable,
{% if columns.propensity %}
    count(CASE WHEN ({% for arm in arms %}e{{ arm }} BETWEEN 0 AND 1 AND {% endfor %}
        abs({% for arm in arms %}e{{ arm }} + {% endfor %}(-1)) < 0.01) IS NOT TRUE THEN y END) AS bad_propensity,
{% endif %}
{% if columns.predictions %}
    count(CASE WHEN {% for arm in arms %}mu{{ arm }} IS NULL{% if not loop.last %} OR {% endif %}{% endfor %} THEN y END)
        AS bad_predictions,
{% for arm in arms %}
    max(abs(mu{{ arm }})) AS mu{{ arm }}_largest,
{% endfor %}
{% endif %}
    max(abs(y)) AS y_largest,
    count(CASE WHEN y <> 0 AND y <> 1 THEN 1 END) AS n_not_binary,
    count(CASE WHEN lacks_outcome THEN 1 END) AS n_no_outcome
FROM {{ table }}
GROUP BY arm
