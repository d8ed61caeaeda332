{# A few rows of integers, as a subquery. Each is numbered by its first, `ordinal`. #}
{% macro listed(rows, prefix="") %}
(SELECT {{ engine.hint_size(rows|length) }} * FROM (VALUES
{% for row in rows %}
    ({{ row[0] }}{% for value in row[1:] %}, CAST({{ value }} AS bigint){% endfor %}){% if not loop.last %},{% endif +%}
{% endfor %}
) AS listed (ordinal{% for _ in rows[0][1:] %}, {{ (prefix ~ loop.index0)|name }}{% endfor %}))
{%- endmacro %}
