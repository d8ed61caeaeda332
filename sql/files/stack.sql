{# The text cells of several files, one file under another. #}
(
{% for part, places in parts %}
SELECT
{% for place in places %}
    {%+ if place is none %}CAST(NULL AS text){% else %}c{{ place }}{% endif %} AS c{{ loop.index0 }},
{% endfor %}
FROM {{ part.relation }} AS part
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
)
