{# For each candidate set, the units of each arm that it would newly match: from its pairs where
   those have been found, and else by a round of its own. #}
{% import "macros/keys.sql" as keys %}
{% from "macros/rounds.sql" import arm_sizes, ends, grouped %}
{% if pairs %}
SELECT ordinal, {{ arm_sizes() }}
FROM (
    SELECT ordinal, max(n_treated) AS n_treated, max(n_control) AS n_control
    FROM (
{{ ends(pairs, book, matched if replace else none) }}
    ) AS ends
    GROUP BY ordinal, {{ keys.words(book) }}
) AS paired
GROUP BY ordinal
{% endif %}
{% for round in rounds %}
{% if pairs or not loop.first %}
UNION ALL
{% endif %}
SELECT {{ round.ordinal }} AS ordinal, {{ arm_sizes() }}
FROM (
{% if engine.counts_by == "grouping" %}
    SELECT sum(treated * is_new) AS n_treated, sum(control * is_new) AS n_control
    FROM (
        SELECT {{ keys.words(book) }}, n_treated AS treated, n_control AS control, 1 AS is_new
        FROM {{ round.unmatched }}
{% if round.everyone %}
        UNION ALL
        SELECT *, 0 FROM {{ round.everyone }}
{% endif %}
    ) AS pool
    WHERE {{ keys.has_values(round.kept.needed) }}
    GROUP BY {% for mask in round.kept.masks %}k{{ loop.index0 }} & {{ mask }}{% if not loop.last %}, {% endif %}{% endfor +%}
    HAVING max(treated) > 0 AND max(control) > 0
{% else %}
{{ grouped(round, apart=engine.counts_by == "joins apart") }}
{% endif %}
) AS grouped
{% endfor %}
