{# JSON objects as text columns c0, c1, ... Each of `columns` lists the pointers to its keys. #}
{% set pointers = columns|sum(start=[]) %}
(SELECT
{% for column in columns %}
    coalesce({% for pointer in column %}cells[{{ pointers.index(pointer) + 1 }}], {% endfor %}NULL) AS c{{ loop.index0 }},
{% endfor %}
FROM (
    SELECT json_extract_string(json, [{% for pointer in pointers %}{{ pointer|text }}, {% endfor %}]) AS cells
    FROM {{ objects }}
))
