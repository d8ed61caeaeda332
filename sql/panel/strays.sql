{# The events of units that the source does not have. #}
{% import "panel/macros.sql" as read %}
SELECT count(*) AS n
FROM (SELECT {{ read.key(columns.event_id) }} AS event_unit FROM {{ events }} AS source) AS events
LEFT JOIN (SELECT {{ read.key(columns.id) }} AS unit_id FROM {{ rows }} AS source) AS units ON unit_id = event_unit
WHERE unit_id IS NULL
