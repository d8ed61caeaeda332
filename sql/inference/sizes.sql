{# Each arm's units by status, and the effective size of the matched ones. #}
SELECT CASE WHEN treated THEN 'treated' WHEN NOT treated THEN 'control' ELSE 'unknown' END AS arm,
    count(*) AS total,
{% for status in statuses %}
    count(CASE WHEN status = {{ status|text }} THEN 1 END) AS {{ status|name }},
{% endfor %}
    coalesce(sum(weight) * sum(weight) / nullif(sum(weight * weight), 0), 0) AS effective
FROM {{ units }}
GROUP BY treated
ORDER BY treated DESC NULLS LAST
