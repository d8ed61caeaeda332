{# The pool after more rounds: matched patterns leave it or, with replacement, stop being new. #}
{% import "macros/keys.sql" as keys %}
WITH recent AS (
    SELECT {{ keys.words(book) }}, iteration FROM {{ matched }} WHERE is_new AND iteration > {{ since }}
)
{% if replace %}
SELECT {{ keys.words(book) }}, n_treated, n_control, is_new AND iteration IS NULL AS is_new
FROM {{ patterns }}
LEFT JOIN recent USING ({{ keys.words(book) }})
{% else %}
SELECT *
FROM {{ patterns }} AS pool
{{ engine.without("recent"|name, "pool"|name, book.words) }}
{% endif %}
