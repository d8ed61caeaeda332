{# Sums, over the rows, the id's hash times the row's content, modulo the prime 2^31 - 1.
   `scales` turn the outcome and each raw value into 52-bit integers. #}
{% macro term(x, place) %}({{ x }} % 2147483647 + 2147483647) * {{ 7 ** (place + 11) % 2147483647 }} % 2147483647{% endmacro %}
{% macro scaled(x, scale) %}coalesce(CAST(floor({{ x }} * {{ scale }}) AS bigint), 1){% endmacro %}
SELECT sum((draw % 2147483646 + 1) * ((
    coalesce(treated, 2) + 1
{% for word in units.book.words %}
    + {{ term(("k" ~ word)|name, word) }}
{% endfor %}
{% for c in units.book.binned %}
    + {{ term(scaled(("r" ~ c.place)|name, scales[loop.index]), 2000 + c.place) }}
{% endfor %}
    + {{ term(scaled("y"|name, scales[0]), 1999) }}
) % 2147483647) % 2147483647) AS total
FROM {{ units.table }}
