{# Each unit's outcomes side by side, each as the step from its last; and what makes its kind.
   `seen` has a bit for each period in which it has a row. #}
{% import "panel/macros.sql" as read %}
{% set periods = range(panel.calendar.size) %}
SELECT units.unit_id, unit_number, adopted, first_period, is_changing,
{% for column in covariates %}
    {{ column.ref }},
{% endfor %}
{% for at in outcomes %}
{% for t in periods %}
    y{{ at }}_{{ t }}{% if t %} - coalesce({% for s in range(t)|reverse %}y{{ at }}_{{ s }}, {% endfor %}0){% endif %} AS step{{ at }}_{{ t }},
{% endfor %}
{% endfor %}
    CAST(0 AS bigint){% for t in periods %} + CASE WHEN y0_{{ t }} IS NULL THEN 0 ELSE CAST({{ 2 ** t }} AS bigint) END{% endfor %} AS seen
FROM (
    SELECT unit_id,
{% for column in covariates %}
        min({{ read.key(column) }}) AS {{ column.ref }},
{% endfor %}
{% for at in outcomes %}
{% for t in periods %}
        sum(CASE WHEN period = {{ t }} THEN y{{ at }} END) AS y{{ at }}_{{ t }},
{% endfor %}
{% endfor %}
        FALSE{% for column in covariates %} OR {{ read.varies(read.key(column)) }}{% endfor %} AS is_changing
    FROM {{ panel.rows }} AS panel
    GROUP BY unit_id
) AS paths
RIGHT JOIN {{ panel.units }} AS units ON units.unit_id = paths.unit_id
