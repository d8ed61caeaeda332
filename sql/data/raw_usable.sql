{# The units that have an arm and an outcome. #}
SELECT * FROM {{ table }} WHERE arm IS NOT NULL AND y IS NOT NULL
