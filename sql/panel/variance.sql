{# The sums of squares and products behind a variance, from a row for each cluster and key. #}
{% macro count(of) %}CAST(round(sum(CASE WHEN {{ of|name }} > 0 THEN n_units ELSE 0 END)) AS bigint){% endmacro %}
SELECT {% for key in keys %}{{ key|name }}, {% endfor %}{{ count("d") }} AS treated_clusters,
    {{ count("c") }} AS control_clusters, sum(n_units * d * d) AS dd
{%- for at in outcomes %},
    sum(n_units * u{{ at }} * u{{ at }}) AS uu{{ at }}, sum(n_units * u{{ at }} * d) AS ud{{ at }}
{%- if not keys %}, sum(n_units * u{{ at }} * v{{ at }}) AS uv{{ at }}, sum(n_units * v{{ at }} * v{{ at }}) AS vv{{ at }}{% endif %}
{%- endfor +%}
FROM {{ rows }} AS clusters
{% if keys %}
GROUP BY {% for key in keys %}{{ key|name }}{% if not loop.last %}, {% endif %}{% endfor +%}
{% endif %}
