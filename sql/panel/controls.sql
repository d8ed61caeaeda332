{# For each length of history, a sample of the matched controls, in each period. #}
{% import "panel/macros.sql" as read %}
{% set own %}row_id, draw, cohort, history, unit_id, cluster_id, adopted, treated{% for at in outcomes %}, base{{ at }}{% endfor %}{% for x in features %}, x{{ x }}{% endfor %}{% endset %}
WITH ranked AS (
    SELECT row_id, weight, row_number() OVER (PARTITION BY history ORDER BY draw, row_id) AS ordinal
    FROM (SELECT row_id, history, draw, sum(weight) AS weight FROM {{ members }} WHERE treated = 0 GROUP BY row_id, history, draw) AS controls
),
sampled AS (
    SELECT DISTINCT {{ own }}, ranked.weight FROM {{ members }} AS members JOIN ranked USING (row_id) WHERE ordinal <= {{ most }}
)
SELECT row_id, cluster_id, cohort, history, period - cohort AS relative_period, weight
{%- for x in features %}, x{{ x }}{% endfor %}
{%- for at in outcomes %}, y{{ at }} - base{{ at }} AS change{{ at }}, y{{ at }} AS level{{ at }}{% endfor +%}
FROM {{ read.observed("sampled"|name, rows, before, after) }}
