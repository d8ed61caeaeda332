{# The levels of some columns. #}
SELECT ordinal, text, n_rows
FROM {{ levels }}
WHERE text IS NOT NULL AND ordinal IN ({% for ordinal in ordinals %}{{ ordinal }}{% if not loop.last %}, {% endif %}{% endfor %})
