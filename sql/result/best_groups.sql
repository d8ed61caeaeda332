{# The groups that agree on the most covariates; among those, the most precise. #}
SELECT * FROM {{ groups }}
ORDER BY n_covariates DESC,
    CAST(n_treated AS {{ engine.double }}) * n_control / (n_treated + n_control) DESC,
    group_id
LIMIT {{ most }}
