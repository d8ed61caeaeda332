{# The patterns that are still unmatched after more rounds. #}
{% import "macros/rounds.sql" as rounds %}
{{ rounds.unmatched(patterns, "k"|safe, book, matched, since, most) }}
