{# No rows, only the columns. #}
SELECT * FROM {{ relation }} AS source LIMIT 0
