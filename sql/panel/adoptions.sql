{# The moments at which units adopt. #}
{% import "panel/macros.sql" as read %}
SELECT DISTINCT moment
FROM (SELECT {{ read.moment(column) }} AS moment FROM {{ rows }} AS source) AS moments
WHERE moment IS NOT NULL
