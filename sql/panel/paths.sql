{# Each unit's outcomes side by side, less their origins; and what makes its kind. `seen` has a bit
   for each period in which it has a row. #}
{% import "panel/macros.sql" as read %}
{% set periods = range(panel.calendar.size) %}
SELECT paths.*, unit_number, adopted, first_period,
    CAST(0 AS bigint){% for t in periods %} + CASE WHEN y0_{{ t }} IS NULL THEN 0 ELSE CAST({{ 2 ** t }} AS bigint) END{% endfor %} AS seen
FROM (
    SELECT unit_id,
{% for column in covariates %}
        min({{ read.key(column) }}) AS {{ column.ref }},
{% endfor %}
{% for at in outcomes %}
{% for t in periods %}
        sum(CASE WHEN period = {{ t }} THEN y{{ at }} END) - {{ panel.origins[at] }} AS y{{ at }}_{{ t }},
{% endfor %}
{% endfor %}
        FALSE{% for column in covariates %} OR {{ read.varies(read.key(column)) }}{% endfor %} AS is_changing
    FROM {{ panel.rows }} AS panel
    GROUP BY unit_id
) AS paths
JOIN {{ panel.units }} AS units ON units.unit_id = paths.unit_id
