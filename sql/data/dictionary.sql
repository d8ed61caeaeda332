{# The levels of every column. #}
SELECT ordinal, text, n_rows FROM {{ levels }} WHERE text IS NOT NULL
