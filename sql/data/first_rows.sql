{# The first rows, and as many of another arm, in case the rows are sorted by treatment. #}
{% set arm %}CAST({{ treatment.ref }} AS {{ engine.text }}){% endset %}
WITH head AS {{ engine.materialized }}(
    SELECT * FROM {{ rows }} AS source WHERE {{ treatment.ref }} IS NOT NULL LIMIT {{ most }}
)
SELECT * FROM head
UNION ALL
SELECT * FROM (
    SELECT * FROM {{ rows }} AS source
    WHERE {{ arm }} <> (SELECT min({{ arm }}) FROM head)
        AND (SELECT min({{ arm }}) = max({{ arm }}) FROM head)
    LIMIT {{ most }}
) AS others
