{# For each block, its pairs of different patterns among a sample of the pool. A pattern is
   drawn by the middle bits of a square, so that similar ones are drawn independently. #}
{% from "macros/rows.sql" import listed %}
{% macro folded(word) %}{% if word %}{{ engine.xor(("k" ~ word)|name, folded(word - 1)) }}{% else %}k0{% endif %}{% endmacro %}
{% set key = folded(book.words[-1]) %}
{% set high %}({{ key }} >> 31){% endset %}
{% set root %}((({{ engine.xor(key, high) }} & 2147483647) * 1540483477) & 2147483647){% endset %}
WITH cells AS (
    SELECT ordinal,
        count(CASE WHEN n_treated > 0 THEN 1 END) * count(CASE WHEN n_control > 0 THEN 1 END)
            - count(CASE WHEN n_treated > 0 AND n_control > 0 THEN 1 END) AS n_pairs
    FROM {{ patterns }} AS pool
    CROSS JOIN {{ listed(masks, "m") }} AS blocks
    WHERE ((({{ root }} * {{ root }}) >> 22) & {{ lots - 1 }}) < {{ drawn }}
    GROUP BY ordinal{% for word in book.words %}, k{{ word }} & m{{ word }}{% endfor +%}
)
SELECT ordinal, CAST(sum(n_pairs) AS bigint) AS n_pairs FROM cells GROUP BY ordinal
