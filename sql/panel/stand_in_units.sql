{# The stand-ins, with the columns of units.sql. #}
SELECT stand_in AS unit_id, stand_in AS unit_number, stand_in AS draw, 0 AS lot, first_period, adopted,
    stand_in AS cluster_id, points.n_units, points.kind
FROM {{ points }} AS points
JOIN {{ kinds }} AS kinds ON kinds.kind = points.kind
WHERE period = 0
