{# One row, which shows that a relation can be read. A file is not opened for less. #}
SELECT * FROM {{ relation }} AS source LIMIT 1
