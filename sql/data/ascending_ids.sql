{# Do the ids only rise, in whatever order they are scanned? That proves them unique, cheaply. #}
SELECT bool_and(coalesce(unit_id > before, unit_id IS NOT NULL)) AS are_ascending
FROM (SELECT unit_id, lag(unit_id) OVER () AS before FROM {{ rows }} AS units) AS neighbours
