{# The matched units of some arms, by the bin of their main group's CATE. #}
{% from "macros/histogram.sql" import bin %}
SELECT {{ bin("cate"|name, axis) }} AS bin, count(*) AS n
FROM {{ tables.units }}
WHERE cate IS NOT NULL AND treated IN ({{ arms[0] }}, {{ arms[-1] }})
GROUP BY 1
