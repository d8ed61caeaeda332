{# How extreme the propensities are. A unit's own is that of the arm it is in. #}
SELECT min(lowest) AS lowest,
    count(CASE WHEN {% for arm in arms %}e{{ arm }} < {{ floors[arm] }}{% if not loop.last %} OR {% endif %}{% endfor %} THEN 1 END)
        AS n_extreme,
    count(CASE WHEN own < {{ floors[0] }} THEN 1 END) AS n_capped,
    count(CASE WHEN own = 0 THEN 1 END) AS n_impossible,
{% for arm in arms %}
    count(CASE WHEN arm = {{ arm }} AND status = 'scored' THEN 1 END) AS n{{ arm }},
    count(CASE WHEN e{{ arm }} < {{ floors[arm] }} THEN 1 END) AS n_below{{ arm }},
{% endfor %}
    count(*) AS n_units
FROM (
    SELECT arm, status,{% for arm in arms %} e{{ arm }},{% endfor +%}
        least({% for arm in arms %}e{{ arm }}{% if not loop.last %}, {% endif %}{% endfor %}) AS lowest,
        CASE arm{% for arm in arms %} WHEN {{ arm }} THEN e{{ arm }}{% endfor %} END AS own
    FROM {{ scores }}
    WHERE status <> 'missing'
) AS units
