{# How many rows have a value in a column. #}
SELECT count({{ column.ref }}) AS n_rows FROM {{ rows }} AS source
