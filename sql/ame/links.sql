{# Every unit, once for each group it is in, or once with no group.
   A group's key is its units' key under the mask of its round. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% set book = units.book %}
WITH memberships AS (
    SELECT {{ keys.words(book) }}, iteration, is_new AS is_main, TRUE AS in_pool FROM {{ matched }}
),
everyone AS (
    SELECT *, {{ unit.usable(units) }} AS is_usable, {{ unit.in_pool(units) }} AS in_pool
    FROM {{ units.table }}
)
SELECT unit_id, treated, y, {{ keys.coded(book) }},
{% for column in units.columns.keep %}
    kept{{ loop.index0 }},
{% endfor %}
{% for word in book.words %}
    k{{ word }} & ({{ masks[word]|array("bigint") }})[iteration] AS g{{ word }},
{% endfor %}
    is_usable, in_pool, iteration, is_main, 0 AS part
FROM everyone
LEFT JOIN memberships USING ({{ keys.words(book) }}, in_pool)
