{# Every unit, once for each group it is in, or once with no group.
   A group's key is its units' key under the mask of its round. With `ratio`, a group keeps its
   treated units, and that many controls for each: those with the lowest draws. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% import "macros/values.sql" as values %}
{% set book = units.book %}
WITH memberships AS (
    SELECT {% for word in book.words %}k{{ word }} AS m{{ word }}, {% endfor %}iteration, TRUE AS is_main
    FROM {{ matched }}
    WHERE iteration <= {{ masks[0]|length }}
{% if rejoined %}
    UNION ALL
    SELECT {{ keys.words(book) }}, iteration, FALSE FROM {{ rejoined }}
{% endif %}
),
everyone AS (
    SELECT *, {{ unit.usable(units) }} AS is_usable, {{ unit.in_pool(units) }} AS in_pool
    FROM {{ units.table }}
),
grouped AS (
    SELECT everyone.*,
{% for word in book.words %}
        k{{ word }} & {{ engine.item(masks[word]|array("bigint"), "iteration"|name) }} AS g{{ word }},
{% endfor %}
        iteration, is_main
    FROM everyone
    LEFT JOIN memberships ON m0 = CASE WHEN in_pool THEN k0 END
{%- for word in book.words[1:] %} AND m{{ word }} = k{{ word }}{% endfor +%}
)
{% set key = keys.group_words(book.words) %}
{% if ratio %}
SELECT {{ unit.passed_on(units) }},
{% for word in book.words %}
    CASE WHEN is_picked THEN g{{ word }} END AS g{{ word }},
{% endfor %}
    CASE WHEN is_picked THEN iteration END AS iteration,
    CASE WHEN is_picked THEN is_main END AS is_main
FROM (
    SELECT *,
        row_number() OVER (
            PARTITION BY {{ key }} ORDER BY treated DESC, coalesce({{ values.draw(id, salt) }}, 0), {{ values.sortable(id.ref, id.kind) }}
        ) <= {{ ratio + 1 }} * sum(treated) OVER (PARTITION BY {{ key }}) AS is_picked
    FROM grouped
) AS drawn
{% else %}
SELECT {{ unit.passed_on(units) }}, {{ key }}, iteration, is_main
FROM grouped
{% endif %}
