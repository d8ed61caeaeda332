{# The patterns that one round newly matches. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/rounds.sql" as rounds %}
SELECT {{ keys.words(book) }}, n_treated, n_control, {{ round.ordinal }} AS iteration
FROM (
{{ rounds.grouped(round) }}
) AS grouped
