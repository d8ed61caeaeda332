{# A query's rows as c0, c1, ..., in the types in which they are stored. NaN becomes NULL, and
   infinity the `largest` float. #}
SELECT
{% for column, type in types.items() %}
{% set x %}CAST({{ column|name }} AS {{ type }}){% endset %}
    {%+ if type == "DOUBLE" %}CASE WHEN isinf({{ x }}) THEN sign({{ x }}) * {{ largest }} WHEN isfinite({{ x }}) THEN {{ x }} END
    {%- else %}{{ x }}{% endif %} AS c{{ loop.index0 }}{% if not loop.last %},{% endif +%}
{% endfor %}
FROM ({{ select }}) AS source
