{# The pairs in which neither pattern has been matched since they were joined. #}
{% import "macros/rounds.sql" as rounds %}
{% if since is none %}
{{ select }}
{% else %}
WITH found AS (
{{ select }}
),
with_treated AS (
{{ rounds.unmatched("found"|name, "t"|safe, book, matched, since) }}
)
{{ rounds.unmatched("with_treated"|name, "c"|safe, book, matched, since) }}
{% endif %}
