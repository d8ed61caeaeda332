{# The segments of a group that have units to describe, but no unit of the other arm. #}
SELECT group_id, segment AS subgroup, min(treated) AS arm
FROM {{ members }} AS members
JOIN {{ rows }} AS units USING (unit_id)
WHERE {% for name in needed %}{{ name|name }} IS NOT NULL AND {% endfor %}TRUE
GROUP BY group_id, segment
HAVING min(treated) = max(treated) AND bool_or(is_main) AND min(treated) IN ({% for arm in arms %}{{ arm }}{% if not loop.last %}, {% endif %}{% endfor %})
