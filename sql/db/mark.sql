{# Marks a stored table as made by ame_sql. #}
COMMENT ON {% if is_view %}VIEW{% else %}TABLE{% endif %} {{ name }} IS {{ mark|text }}
