{# The rows that rank the covariates: some of the first cohort's, from before any other adopts. The
   outcome is how a unit had changed by then, or else its level. The arms are made up. #}
SELECT coarse.row_id, CAST(row_number() OVER (ORDER BY stack.draw, coarse.row_id) % 2 AS integer) AS treated,
{% for column in covariates %}
    {%+ if column.ref in constant %}0 AS {% else %}coarse.{% endif %}{{ column.ref }},
{% endfor %}
    {%+ if has_lags %}stack.level0 - {% endif %}stack.base0 AS y
FROM (
    SELECT * FROM {{ stack }} WHERE cohort = (SELECT min(cohort) FROM {{ stack }}) ORDER BY draw, row_id LIMIT {{ most }}
) AS stack
JOIN {{ rows }} AS coarse ON coarse.row_id = stack.row_id
