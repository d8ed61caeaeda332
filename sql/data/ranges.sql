{# The range of each number column, and how many of its values lie between 0 and 1. #}
{% import "macros/values.sql" as values %}
SELECT
{% for column in columns %}
    min(x{{ loop.index0 }}) AS low{{ loop.index0 }},
    max(x{{ loop.index0 }}) AS high{{ loop.index0 }},
    count(CASE WHEN x{{ loop.index0 }} > 0 AND x{{ loop.index0 }} < 1 THEN 1 END) AS between{{ loop.index0 }}
    {%- if not loop.last %},{% endif +%}
{% endfor %}
FROM (
    SELECT
{% for column in columns %}
        {{ values.number(column) }} AS x{{ loop.index0 }}{% if not loop.last %},{% endif +%}
{% endfor %}
    FROM {{ rows }} AS source
) AS numbers
