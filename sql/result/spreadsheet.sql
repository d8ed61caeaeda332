{# A query's rows, with an apostrophe before any text that a spreadsheet would run as a formula.
   `columns` maps each header to its column. Only the local DuckDB runs this. #}
SELECT
{% for header, column in columns.items() %}
{% if column.kind in ("text", "other", "duration") %}
{% set x %}CAST(source.{{ column.ref }} AS {{ engine.text }}){% endset %}
    CASE WHEN regexp_matches({{ x }}, {{ formula|text }}) AND NOT regexp_full_match({{ x }}, {{ negative|text }})
        THEN '''' || {{ x }} ELSE {{ x }} END
{%- else %}
    source.{{ column.ref }}
{%- endif %} AS {{ header|name }}{% if not loop.last %},{% endif +%}
{% endfor %}
FROM ({{ select }}) AS source
