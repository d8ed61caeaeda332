{# The pairs of several rounds, less some that come too late.

   A pair that is the earliest of both its patterns is sure to match them, which rules out their
   later pairs. Once this removes nothing, every pair that is left is sure. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/rounds.sql" as rounds %}
{% macro earliest(rows) %}
    SELECT {{ keys.words(book) }}, min(ordinal) AS ordinal
    FROM (
{{ rounds.ends(rows, book) }}
    ) AS ends
    GROUP BY {{ keys.words(book) }}
{%- endmacro %}
{% macro at_end(table, end) %}
{{ table }} AS at_{{ end }} ON
{%- for word in book.words %} at_{{ end }}.k{{ word }} = pairs.{{ end }}{{ word }}{% if not loop.last %} AND{% endif %}{% endfor %}
{% endmacro %}
WITH earliest AS {{ engine.materialized }}(
{{ earliest(pairs) }}
),
sure AS {{ engine.materialized }}(
    SELECT pairs.* FROM {{ pairs }} AS pairs
    JOIN {{ at_end("earliest"|name, "t"|safe) }} AND at_t.ordinal = pairs.ordinal
    JOIN {{ at_end("earliest"|name, "c"|safe) }} AND at_c.ordinal = pairs.ordinal
),
taken AS {{ engine.materialized }}(
{{ earliest("sure"|name) }}
)
SELECT pairs.* FROM {{ pairs }} AS pairs
LEFT JOIN {{ at_end("taken"|name, "t"|safe) }}
LEFT JOIN {{ at_end("taken"|name, "c"|safe) }}
WHERE coalesce(at_t.ordinal, pairs.ordinal) = pairs.ordinal AND coalesce(at_c.ordinal, pairs.ordinal) = pairs.ordinal
