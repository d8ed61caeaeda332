{# Removes a table that ame_sql made. #}
DROP {% if table.is_view is true %}VIEW{% else %}TABLE{% endif %} IF EXISTS {{ table }}
