{# A seeded sample of the new rows, or of the others. #}
{% import "macros/keys.sql" as keys %}
SELECT treated, {{ keys.coded(book) }}
FROM {{ compared }}
WHERE can_match AND was_known = {{ was_known }}
ORDER BY draw, treated, {{ keys.coded(book) }}
LIMIT {{ most }}
