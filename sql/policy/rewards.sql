{# How many units there are, how many lack each reward, its largest size, and the widest gap
   between actions. #}
{# Halves, since the gap between two rewards that are too large could overflow. #}
SELECT count(*) AS n_units,
{% for action in actions %}
    count(*) - count(r{{ loop.index0 }}) AS lacking{{ loop.index0 }},
    max(abs(r{{ loop.index0 }})) AS largest{{ loop.index0 }},
{% endfor %}
    max(greatest({% for action in actions %}abs(r{{ loop.index0 }} / 2 - r0 / 2){% if not loop.last %}, {% endif %}{% endfor %})) AS half_widest
FROM {{ units }} AS units
