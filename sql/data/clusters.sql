{# For each column and arm: the levels that occur only in that arm, their rows, and their range as
   numbers. Levels that occur in both arms are counted under a NULL arm. #}
{% import "macros/values.sql" as values %}
{% from "macros/rows.sql" import listed %}
WITH armed AS (
    SELECT nullif(lower(trim(CAST({{ treatment.ref }} AS {{ engine.text }}))), '') AS arm
{%- for column in columns %}, {{ column.ref }}{% endfor +%}
    FROM {{ rows }} AS source
),
cells AS (
    SELECT place, arm,
        CASE place{% for column in columns %} WHEN {{ loop.index0 }} THEN {{ values.as_text(values.comparable(column.ref, column.kind)) }}{% endfor %} END AS text,
        CAST(CASE place WHEN -1 THEN 0{% for column in columns %}{% if column in measures %} WHEN {{ loop.index0 }} THEN {{ values.number(column) }}{% endif %}{% endfor %} END AS {{ engine.double }}) AS x
    FROM armed
    CROSS JOIN {{ listed(range(columns|length)|batch(1)|list) }} AS places
    WHERE arm IS NOT NULL
),
levels AS (
    SELECT place, CASE WHEN min(arm) = max(arm) THEN min(arm) END AS arm, count(*) AS n_rows, min(x) AS x
    FROM cells
    WHERE text IS NOT NULL
    GROUP BY place, text
)
SELECT place, arm, count(*) AS n_levels, CAST(sum(n_rows) AS bigint) AS n_rows, min(x) AS low, max(x) AS high
FROM levels
GROUP BY place, arm
