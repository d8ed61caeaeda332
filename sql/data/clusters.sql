{# For each column and arm: the levels whose rows are mostly in that arm, and those rows; how many
   of them stray into another arm; and how often, in sorted order, such a level follows one of
   another arm. #}
{% import "macros/values.sql" as values %}
{% from "macros/rows.sql" import listed %}
WITH armed AS (
    SELECT nullif(lower(trim(CAST({{ treatment.ref }} AS {{ engine.text }}))), '') AS arm
{%- for column in columns %}, {{ column.ref }}{% endfor +%}
    FROM {{ rows }} AS source
),
cells AS (
    SELECT ordinal, arm,
        CASE ordinal{% for column in columns %} WHEN {{ loop.index0 }} THEN {{ values.as_text(values.comparable(column.ref, column.kind)) }}{% endfor %} END AS text,
        CAST(CASE ordinal WHEN -1 THEN 0{% for column in columns %}{% if column.is_number %} WHEN {{ loop.index0 }} THEN {{ values.number(column) }}{% endif %}{% endfor %} END AS {{ engine.double }}) AS x
    FROM armed
    CROSS JOIN {{ listed(range(columns|length)|batch(1)|list) }} AS ordinals
    WHERE arm IS NOT NULL
),
counts AS (
    SELECT ordinal, text, arm, min(x) AS x, count(*) AS n_in_arm,
        sum(count(*)) OVER (PARTITION BY ordinal, text) AS n_rows,
        row_number() OVER (PARTITION BY ordinal, text ORDER BY count(*) DESC, arm) AS arm_rank
    FROM cells
    WHERE text IS NOT NULL
    GROUP BY ordinal, text, arm
),
levels AS (
    SELECT *, lag(arm) OVER (PARTITION BY ordinal ORDER BY x, text) AS previous_arm
    FROM counts
    WHERE arm_rank = 1
)
SELECT ordinal, arm, count(*) AS n_levels, CAST(sum(n_rows) AS bigint) AS n_rows,
    CAST(sum(n_rows - n_in_arm) AS bigint) AS n_strays,
    count(CASE WHEN arm <> previous_arm THEN 1 END) AS n_changes
FROM levels
GROUP BY ordinal, arm
