{# The patterns that pairs newly match, each in the first round that pairs it. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/rounds.sql" as rounds %}
SELECT {{ keys.words(book) }},
    max(n_treated) AS n_treated, max(n_control) AS n_control, min(ordinal) + {{ add }} AS iteration
FROM (
{{ rounds.ends(pairs, book, matched if replace else none) }}
) AS ends
GROUP BY {{ keys.words(book) }}
