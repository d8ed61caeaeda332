{# The levels of every column. #}
SELECT place, text, n_rows FROM {{ levels }} WHERE text IS NOT NULL
