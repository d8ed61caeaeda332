{# The units that a rule is for: their features x<n>, their rewards r<n> net of cost, and their
   fold. The units of a cluster share a fold. #}
{% import "macros/values.sql" as values %}
SELECT
{% if id %}
    {{ id.ref }} AS unit_id,
    {{ (cluster or id).ref }} AS cluster,
    {{ values.draw(cluster or id, salt) }} AS draw,
    {{ values.draw(cluster or id, salt) }} % {{ folds }} AS fold,
{% endif %}
{% for column in features %}
    {{ column.ref }} AS x{{ loop.index0 }},
{% endfor %}
{% for column in rewards %}
    {%+ if column %}{{ values.number(column) }}{% else %}{{ 0.0 }}{% endif %} - {{ charges[loop.index0] }} AS r{{ loop.index0 }}
    {%- if not loop.last %},{% endif +%}
{% endfor %}
FROM {{ rows }} AS source
