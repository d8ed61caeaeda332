{# The columns in use, under short aliases. An alias without a column is the row number. #}
SELECT
{% for alias, column in aliases.items() %}
    {%+ if column %}{{ column }}{% else %}row_number() OVER (){% endif %} AS {{ alias }}
    {%- if not loop.last %},{% endif +%}
{% endfor %}
FROM {{ relation }} AS source
