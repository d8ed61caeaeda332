{# The rows of each subgroup and arm that could have been matched. #}
SELECT subgroup, treated, count(*) AS n_rows FROM {{ rows }} WHERE in_pool GROUP BY subgroup, treated
