{# How many pairs there are, and how far apart. Ties that were kept count as if they were broken. #}
SELECT {% if keeps_ties %}CAST(coalesce(sum(n_pairs), 0) AS bigint){% else %}count(*){% endif %} AS n_pairs,
    coalesce(sum(distance), 0) AS total_distance
FROM {{ pairs }}
{% if keeps_ties %}
WHERE n_pairs > 0
{% endif %}
