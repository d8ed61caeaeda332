{# The parts of influence.sql, summed within each cluster and value of the keys. #}
SELECT cluster_id{% for key in keys %}, {{ key|name }}{% endfor %}, sum(d) AS d, max(c) AS c
{%- for at in outcomes %}, sum(u{{ at }}) AS u{{ at }}, sum(v{{ at }}) AS v{{ at }}{% endfor +%}
FROM {{ rows }} AS parts
{% if is_after %}
WHERE relative_period >= 0
{% endif %}
GROUP BY cluster_id{% for key in keys %}, {{ key|name }}{% endfor +%}
