{# Each row, once for each unit that it stands for. Without an id, the units are numbered in `order`. #}
{% import "macros/values.sql" as values %}
SELECT
{% for c in columns %}
    {%+ if id and c.ref == id.ref %}{{ values.as_text(values.comparable(c.ref, c.kind)) }} || '#' || CAST(repetition AS {{ engine.text }}) AS {% endif %}{{ c.ref }},
{% endfor %}
    units_before + repetition AS row_number
FROM (
    SELECT *, CAST({{ frequency.ref }} AS bigint) AS n_units,
{% if order %}
        CAST(sum(CAST({{ frequency.ref }} AS bigint)) OVER (
            ORDER BY {% for c in order %}{{ values.sortable(c.ref, c.kind) }} NULLS LAST, {% endfor %}{{ frequency.ref }}
            ROWS UNBOUNDED PRECEDING
        ) - {{ frequency.ref }} AS bigint) AS units_before
{% else %}
        0 AS units_before
{% endif %}
    FROM {{ rows }} AS source
    WHERE {{ frequency.ref }} > 0
) AS counted
{{ engine.repeated("n_units"|name) }}
