{# The pairs in which neither pattern has been matched since they were joined. #}
{% import "macros/rounds.sql" as rounds %}
{% if not most %}
{{ select }}
{% else %}
WITH found AS (
{{ select }}
),
with_treated AS (
{{ rounds.unmatched("found"|name, "t"|safe, book, matched, since, most) }}
)
{{ rounds.unmatched("with_treated"|name, "c"|safe, book, matched, since, most) }}
{% endif %}
