{# How many units there are, how many lack each reward, and the widest gap between actions. #}
SELECT count(*) AS n_units,
{% for action in actions %}
    count(*) - count(r{{ loop.index0 }}) AS lacking{{ loop.index0 }},
{% endfor %}
    max(greatest({% for action in actions %}abs(r{{ loop.index0 }} - r0){% if not loop.last %}, {% endif %}{% endfor %})) AS widest
FROM {{ units }} AS units
