{# Where groups overlap: each unit of each subgroup once, with all that it lends. #}
{% import "macros/units.sql" as unit %}
SELECT part, unit_id, min(treated) AS treated, TRUE AS in_pool,
{% for word in design.book.words %}
    min(k{{ word }}) AS k{{ word }},
{% endfor %}
{% for c in design.book.binned %}
    min(r{{ c.place }}) AS r{{ c.place }},
{% endfor %}
{% if design.outcome %}
    min(y) AS y,
{% endif %}
{% for s in design.series %}
    coalesce(max(CASE WHEN is_main THEN noise{{ s }} END), avg(noise{{ s }})) AS noise{{ s }},
{% endfor %}
    bool_or(is_main IS NOT FALSE) AS is_main,
    max(CASE WHEN is_main THEN group_id END) AS group_id,
    count(group_id) AS n_groups,
    sum(lent) AS lent
FROM {{ links }}
WHERE in_pool
GROUP BY part, unit_id
