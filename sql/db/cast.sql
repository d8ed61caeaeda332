{# A query's rows, with its columns in other types. An interval becomes microseconds. #}
SELECT
{% for column, type in types.items() %}
    {%+ if type == "INTERVAL" %}CAST({{ engine.interval_seconds(column|name) }} * 1e6 AS bigint)
    {%- else %}CAST({{ column|name }} AS {{ type }}){% endif %} AS {{ column|name }}{% if not loop.last %},{% endif +%}
{% endfor %}
FROM ({{ select }}) AS source
