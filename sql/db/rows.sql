{# Rows made in Python, from an array for each column. #}
SELECT
{% for name, values in columns.items() %}
    unnest({{ values }}) AS {{ name|name }}{% if not loop.last %},{% endif +%}
{% endfor %}
