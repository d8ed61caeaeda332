{# Each row, once for each unit that it stands for, with an id for each. #}
{% import "macros/values.sql" as values %}
SELECT
{% for c in columns %}
    {%+ if c.ref != id.ref %}{{ c.ref }}
    {%- elif is_numbered %}units_before + repetition AS {{ c.ref }}
    {%- else %}{{ values.as_text(values.comparable(c.ref, c.kind)) }} || '#' || CAST(repetition AS {{ engine.text }}) AS {{ c.ref }}
    {%- endif %}{% if not loop.last %},{% endif +%}
{% endfor %}
FROM (
    SELECT *,
{% if is_numbered %}
        CAST(sum(CAST({{ frequency.ref }} AS bigint)) OVER (ORDER BY {{ id.ref }} ROWS UNBOUNDED PRECEDING)
            - {{ frequency.ref }} AS bigint) AS units_before,
{% endif %}
        CAST({{ frequency.ref }} AS bigint) AS n_units
    FROM {{ rows }} AS source
    WHERE {{ frequency.ref }} > 0
) AS counted
{{ engine.repeated("n_units"|name) }}
