{# Each link with its group, what its unit lends to the other arm there, and the unit's noise. #}
{% import "macros/keys.sql" as keys %}
SELECT links.*,
    group_id,
    cate,
{% for s in design.series %}
    CASE treated WHEN 1 THEN noise{{ s }}_1 ELSE noise{{ s }}_0 END AS noise{{ s }},
{% endfor %}
    CASE WHEN is_main AND group_id IS NOT NULL THEN 1 ELSE 0 END AS matched,
    coalesce(CASE treated WHEN 1 THEN lent_1 ELSE lent_0 END, 0) AS lent
FROM {{ links }} AS links
LEFT JOIN {{ groups }} AS groups USING ({{ keys.group_words(key) }})
