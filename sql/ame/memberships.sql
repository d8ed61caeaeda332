{# Every unit, once for each group it is in, or once with no group.
   A group's key is its units' key under the mask of its round. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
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
)
SELECT {{ unit.passed_on(units) }},
{% for word in book.words %}
    k{{ word }} & {{ engine.item(masks[word]|array("bigint"), "iteration"|name) }} AS g{{ word }},
{% endfor %}
    iteration, is_main
FROM everyone
LEFT JOIN memberships ON m0 = CASE WHEN in_pool THEN k0 END
{%- for word in book.words[1:] %} AND m{{ word }} = k{{ word }}{% endfor %}
