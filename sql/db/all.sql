{# Every row of a table. #}
SELECT * FROM {{ relation }}
