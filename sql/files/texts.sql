{# The distinct texts of a column that was kept as written. #}
SELECT DISTINCT {{ column }} AS written FROM {{ table }}
