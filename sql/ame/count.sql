{# For each candidate set, the units of each arm that it would newly match: from its pairs where
   those have been found, and else by a round of its own. #}
{% import "macros/keys.sql" as keys %}
{% from "macros/rounds.sql" import arm_sizes, ends, grouped %}
{% if pairs %}
SELECT place, {{ arm_sizes() }}
FROM (
    SELECT place, max(n_treated) AS n_treated, max(n_control) AS n_control
    FROM (
{{ ends(pairs, book, matched if replace else none) }}
    ) AS ends
    GROUP BY place, {{ keys.words(book) }}
) AS paired
GROUP BY place
{% endif %}
{% for round in rounds %}
{% if pairs or not loop.first %}
UNION ALL
{% endif %}
SELECT {{ round.place }} AS place, {{ arm_sizes() }}
FROM (
{{ grouped(round, apart=engine.avoids_ctes) }}
) AS grouped
{% endfor %}
