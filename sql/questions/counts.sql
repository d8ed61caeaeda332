{# For each outcome: the matched units that lack it, what its values are like, and its size. #}
SELECT count(DISTINCT segment) AS n_segments, count(CASE WHEN is_matched AND is_joined THEN 1 END) AS n_joined
{%- for name in columns %}
{% set x = name|name %},
    count(CASE WHEN is_matched AND {{ x }} IS NULL THEN 1 END) AS {{ (name ~ "_missing")|name }},
    count(CASE WHEN {{ x }} <> 0 AND {{ x }} <> 1 THEN 1 END) AS {{ (name ~ "_not_binary")|name }},
    max(abs({{ x }})) AS {{ (name ~ "_largest")|name }},
    avg(CASE WHEN is_matched THEN {{ x }} END) AS {{ (name ~ "_mean")|name }}
{%- endfor +%}
FROM {{ rows }}
