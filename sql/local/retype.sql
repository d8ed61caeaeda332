{# Turns a column of decimals' texts into numbers. #}
ALTER TABLE {{ table }} ALTER {{ column }} TYPE {{ type }} USING CAST(nullif({{ column }}, 'NaN') AS {{ type }})
