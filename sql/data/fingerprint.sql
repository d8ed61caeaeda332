{# Sums, over the rows, the id's hash times the row's content, modulo the prime 2^31 - 1.
   `scales` turn the outcome and each raw value into 52-bit integers. Brackets every 30 terms
   keep a long sum within the engines' limits on depth. #}
{% macro term(x, index) %}({{ x }} % 2147483647 + 2147483647) * {{ 7 ** (index + 11) % 2147483647 }} % 2147483647{% endmacro %}
{% macro scaled(x, scale) %}coalesce(CAST(floor({{ x }} * {{ scale }}) AS bigint), 1){% endmacro %}
SELECT sum((draw % 2147483646 + 1) * ((
    coalesce(treated, 2) + 1
{% for batch in units.book.words|batch(30) %}
    + (0
{% for word in batch %}
        + {{ term(("k" ~ word)|name, word) }}
{% endfor %}
    )
{% endfor %}
{% for batch in units.book.binned|batch(30) %}
{% set first = 1 + 30 * loop.index0 %}
    + (0
{% for c in batch %}
        + {{ term(scaled(("r" ~ c.ordinal)|name, scales[first + loop.index0]), 2000 + c.ordinal) }}
{% endfor %}
    )
{% endfor %}
    + {{ term(scaled("y"|name, scales[0]), 1999) }}
) % 2147483647) % 2147483647) AS total
FROM {{ units.table }}
