{# The rows that rank the covariates: some of the first cohort's, from before any other adopts. The
   outcome is how a unit had changed by then, or else its level. The arms are made up. There are
   no rows if the outcome never varies. #}
WITH past AS (
    SELECT row_id, CAST(row_number() OVER (ORDER BY draw, row_id) % 2 AS integer) AS treated,
        {%+ if has_lags %}level0 - {% endif %}base0 AS y, abs(base0) AS size
    FROM (
        SELECT * FROM {{ stack }} WHERE cohort = (SELECT min(cohort) FROM {{ stack }}) ORDER BY draw, row_id LIMIT {{ most }}
    ) AS stack
)
SELECT past.row_id, past.treated,
{% for column in covariates %}
    {%+ if column.ref in constant %}0 AS {% else %}coarse.{% endif %}{{ column.ref }},
{% endfor %}
    y
FROM past
JOIN {{ rows }} AS coarse ON coarse.row_id = past.row_id
WHERE (SELECT max(y) - min(y) > {{ 1e-13 }} * max(size) FROM past)
