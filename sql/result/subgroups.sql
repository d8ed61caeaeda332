{# The distinct values that define subgroups, up to one more than the limit. #}
SELECT DISTINCT text FROM {{ values }} WHERE text IS NOT NULL LIMIT {{ most + 1 }}
