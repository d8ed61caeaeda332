{# Each link with its group, and what its unit lends to the other arm there. #}
{% import "macros/keys.sql" as keys %}
SELECT treated, {{ keys.coded(design.book) }}, in_pool, part, is_main, group_id,
    coalesce(CASE treated WHEN 1 THEN lent_1 ELSE lent_0 END, 0) AS lent,
{% for column in carried %}
    links.{{ column|name }},
{% endfor %}
{% for s in design.series if design.overlapping %}
    CASE treated WHEN 1 THEN noise{{ s }}_1 ELSE noise{{ s }}_0 END AS noise{{ s }},
{% endfor %}
    cate
FROM {{ links }} AS links
LEFT JOIN {{ groups }} AS groups USING ({{ keys.group_words(key) }})
