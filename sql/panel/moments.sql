{# Each moment of the time column, with its rows and what they lack. #}
{% import "macros/values.sql" as values %}
{% import "panel/macros.sql" as read %}
SELECT moment, count(*) AS n, count(*) - count(unit_id) AS n_no_id, min(instant) AS earliest, max(instant) AS latest,
{% for column in columns.outcomes %}
    count(*) - count(y{{ loop.index0 }}) AS n_no_y{{ loop.index0 }}, max(abs(y{{ loop.index0 }})) AS largest{{ loop.index0 }},
{% endfor %}
    count(CASE WHEN {% for column in columns.outcomes %}y{{ loop.index0 }} IS NULL{% if not loop.last %} OR {% endif %}{% endfor %} THEN 1 END) AS n_no_y
FROM (
    SELECT {{ columns.event_id.ref }} AS unit_id, {{ read.moment(columns.time) }} AS moment, {{ values.number(columns.time) }} AS instant
{%- for column in columns.outcomes %},
        {{ read.outcome(column) }} AS y{{ loop.index0 }}
{%- endfor +%}
    FROM {{ rows }} AS source
) AS numbers
GROUP BY moment
