{# A copy of few units, with their folds worked out. #}
SELECT * FROM {{ task.units }} AS units
