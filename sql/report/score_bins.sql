{# The units of each arm, and how many of them matched, by the bin of their score. #}
{% from "macros/histogram.sql" import bin %}
SELECT treated, {{ bin("score"|name, axis) }} AS bin, count(*) AS n, count(group_id) AS n_matched
FROM {{ tables.units }}
WHERE score IS NOT NULL
GROUP BY 1, 2
