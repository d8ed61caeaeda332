{# Removes tables that ame_sql made. #}
{% for table in tables %}
DROP {% if table.is_view is true %}VIEW{% else %}TABLE{% endif %} IF EXISTS {{ table }}{% if not loop.last %};{% endif +%}
{% endfor %}
