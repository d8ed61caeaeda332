{# The first rows, by draw, of each cohort's adopters and of its controls. #}
SELECT cohort, treated{% for each in measures %}, {{ each.column }} AS x{{ loop.index0 }}{% endfor +%}
FROM (
    SELECT cohort, treated{% for each in measures %}, {{ each.column }}{% endfor %},
        row_number() OVER (PARTITION BY cohort, treated ORDER BY draw, row_id) AS ordinal
    FROM {{ stack }}
) AS ranked
WHERE ordinal <= {{ most }}
ORDER BY ordinal
