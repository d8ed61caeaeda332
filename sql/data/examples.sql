{# A column's most common values, for an error message. #}
SELECT text
FROM {{ levels }}
WHERE ordinal = {{ ordinal }} AND text IS NOT NULL
ORDER BY n_rows DESC, text
LIMIT {{ most }}
