{# Each unit, with the first stand-in of its kind. #}
{% import "panel/macros.sql" as read %}
SELECT unit_id, stand_in
FROM (SELECT unit_id, min(unit_number) OVER (PARTITION BY {{ read.kind(covariates) }}) AS kind FROM {{ paths }}) AS units
JOIN (SELECT kind, min(stand_in) AS stand_in FROM {{ points }} GROUP BY kind) AS firsts USING (kind)
