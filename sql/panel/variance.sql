{# The sums of squares and products behind a variance, from a row for each cluster and key. #}
SELECT {% for key in keys %}{{ key|name }}, {% endfor %}count(CASE WHEN d > 0 THEN 1 END) AS treated_clusters,
    count(CASE WHEN c > 0 THEN 1 END) AS control_clusters, sum(d * d) AS dd
{%- for at in outcomes %},
    sum(u{{ at }} * u{{ at }}) AS uu{{ at }}, sum(u{{ at }} * d) AS ud{{ at }}
{%- if not keys %}, sum(u{{ at }} * v{{ at }}) AS uv{{ at }}, sum(v{{ at }} * v{{ at }}) AS vv{{ at }}{% endif %}
{%- endfor +%}
FROM {{ rows }} AS clusters
{% if keys %}
GROUP BY {% for key in keys %}{{ key|name }}{% if not loop.last %}, {% endif %}{% endfor +%}
{% endif %}
