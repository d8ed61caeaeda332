{# The parts of influence.sql, summed within each cluster and value of the keys. Rows that are not
   `repeated` are alone in theirs, and pass as they are. #}
SELECT cluster_id{% for key in keys %}, {{ key|name }}{% endfor %}, max(n_units) AS n_units, sum(d) AS d, max(c) AS c
{%- for at in outcomes %}, sum(u{{ at }}) AS u{{ at }}, sum(v{{ at }}) AS v{{ at }}{% endfor +%}
FROM {{ rows }} AS parts
WHERE {% if repeated %}{{ repeated|name }}{% else %}relative_period >= 0{% endif +%}
GROUP BY cluster_id{% for key in keys %}, {{ key|name }}{% endfor +%}
{% if repeated %}
UNION ALL
SELECT cluster_id{% for key in keys %}, {{ key|name }}{% endfor %}, n_units, d, c{% for at in outcomes %}, u{{ at }}, v{{ at }}{% endfor +%}
FROM {{ rows }} AS parts
WHERE NOT {{ repeated|name }}
{% endif %}
