{# The adopters and controls behind each estimate. Without keys, that is the overall effect. #}
SELECT {% for key in keys %}{{ key|name }}, {% endfor %}count(DISTINCT CASE WHEN c = 0 THEN unit_id END) AS n_treated,
    count(DISTINCT CASE WHEN c = 1 THEN unit_id END) AS n_control
FROM {{ rows }} AS parts
{% if keys %}
GROUP BY {% for key in keys %}{{ key|name }}{% if not loop.last %}, {% endif %}{% endfor +%}
{% else %}
WHERE relative_period >= 0
{% endif %}
