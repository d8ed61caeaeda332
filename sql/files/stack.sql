{# The text cells of several files, one file under another. #}
(
{% for file, indexes in files %}
SELECT
{% for index in indexes %}
    {%+ if index is none %}CAST(NULL AS text){% else %}c{{ index }}{% endif %} AS c{{ loop.index0 }},
{% endfor %}
FROM {{ file.relation }} AS cells
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
)
