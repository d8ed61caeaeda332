{# How many values each categorical column has in a few rows. #}
{% import "macros/values.sql" as values %}
SELECT
{% for category in categories %}
    count(DISTINCT {{ values.category(category) }}) AS n{{ loop.index0 }}{% if not loop.last %},{% endif +%}
{% endfor %}
FROM (SELECT * FROM {{ rows }} AS source LIMIT 500) AS source
