{# How many pairs there are, and how far apart. #}
SELECT count(*) AS n_pairs, coalesce(sum(distance), 0) AS total_distance FROM {{ pairs }}
