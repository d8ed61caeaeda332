{# The first rows, and as many of another arm, in case the rows are sorted by treatment.
   Long texts are cut short, since they would only fill the memory. #}
{% set selected %}
{{ treatment.ref }}
{%- for c in columns %}, {% if c.kind == "text" %}substr(CAST({{ c.ref }} AS {{ engine.text }}), 1, 200) AS {% endif %}{{ c.ref }}{% endfor %}
{% endset %}
{% set arm %}CAST({{ treatment.ref }} AS {{ engine.text }}){% endset %}
WITH head AS {{ engine.materialized }}(
    SELECT {{ selected }} FROM {{ rows }} AS source WHERE {{ treatment.ref }} IS NOT NULL LIMIT {{ most }}
)
SELECT * FROM head
UNION ALL
SELECT * FROM (
    SELECT {{ selected }} FROM {{ rows }} AS source
    WHERE {{ arm }} <> (SELECT min({{ arm }}) FROM head)
        AND (SELECT min({{ arm }}) = max({{ arm }}) FROM head)
    LIMIT {{ most }}
) AS others
