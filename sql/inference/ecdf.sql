{# The largest gap between the arms' eCDFs of one measure, before and after matching. `steps` holds
   what a unit of each arm adds to the gap. The gap is first found at the edges of narrow buckets,
   and only the buckets that could hold a larger one are sorted. Tied values step together. #}
{% macro each(separator) %}
{% for when in ("before", "after") %}{{ caller(when|safe, steps[when]) }}{% if not loop.last %}{{ separator|safe }}{% endif %}{% endfor %}
{% endmacro %}
{% set units %}
SELECT v{{ ordinal }} AS value, treated, 1 AS before_weight, weight AS after_weight,
        CAST(floor(least(greatest((v{{ ordinal }} - {{ centre }}) / {{ width }}, -32000), 32000)) AS integer) AS bucket
    FROM {{ table }}
    WHERE v{{ ordinal }} IS NOT NULL
{%- endset %}
WITH buckets AS (
    SELECT bucket,
{% call(when, step) each(",") %}
        sum(CASE WHEN treated THEN {{ when }}_weight ELSE 0 END) * {{ step[1] }} AS {{ when }}_up,
        sum(CASE WHEN treated THEN 0 ELSE {{ when }}_weight END) * {{ step[0] }} AS {{ when }}_down
{% endcall %}
    FROM ({{ units }}) AS units
    GROUP BY bucket
),
edges AS {{ engine.materialized }}(
    SELECT *,
{% call(when, step) each(",") %}
        sum({{ when }}_up + {{ when }}_down) OVER (ORDER BY bucket) - {{ when }}_up - {{ when }}_down AS {{ when }}_start
{% endcall %}
    FROM buckets
),
promising AS (
    SELECT * FROM edges
    WHERE
{% call(when, step) each("OR") %}
        greatest({{ when }}_start + {{ when }}_up, -({{ when }}_start + {{ when }}_down))
            >= (SELECT max(abs({{ when }}_start)) FROM edges) - {{ 1e-12 }}
{% endcall %}
),
gaps AS (
    SELECT
{% call(when, step) each(",") %}
        {{ when }}_start,
        {{ when }}_start + sum({{ when }}_weight * CASE WHEN treated THEN {{ step[1] }} ELSE {{ step[0] }} END)
            OVER (PARTITION BY bucket ORDER BY value) AS {{ when }}_gap
{% endcall %}
    FROM ({{ units }}) AS units
    JOIN promising USING (bucket)
)
SELECT
{% call(when, step) each(",") %}
    max(greatest(abs({{ when }}_start), abs({{ when }}_gap))) AS ecdf_{{ when }}
{% endcall %}
FROM gaps
