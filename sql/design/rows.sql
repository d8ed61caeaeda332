{# Where groups overlap: each row of each subgroup once, with its comparison weights summed. #}
SELECT subgroup, row_id, min(draw) AS draw, min(treated) AS treated,
{% if spec.cluster %}
    min(cluster_id) AS cluster_id,
{% endif %}
{% if spec.is_weighted %}
    min(sample_weight) AS sample_weight,
{% endif %}
{% for column in outcomes %}
    min({{ column|name }}) AS {{ column|name }},
{% endfor %}
{% for word in spec.book.words %}
    min(k{{ word }}) AS k{{ word }},
{% endfor %}
{% for c in spec.book.binned %}
    min(r{{ c.ordinal }}) AS r{{ c.ordinal }},
{% endfor %}
    TRUE AS in_pool,
    bool_or(is_main IS NOT FALSE) AS is_main,
    max(CASE WHEN is_main THEN group_id END) AS group_id,
    count(group_id) AS n_groups,
    sum(comparison_weight) AS comparison_weight
FROM {{ members }}
WHERE in_pool
GROUP BY subgroup, row_id
