{# A stored table, in a fixed order. #}
SELECT {% for column in columns %}{{ column|name }}{% if not loop.last %}, {% endif %}{% else %}*{% endfor +%}
FROM {{ table }}
{% if order %}
ORDER BY {% for column in order %}{{ column.ref }}{% if column.kind == "text" %} {{ engine.bytewise }}{% endif %}{% if not loop.last %}, {% endif %}{% endfor +%}
{% endif %}
