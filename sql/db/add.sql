{# More rows for some columns of a stored table. #}
INSERT INTO {{ name }} ({% for column in columns %}{{ column.ref }}{% if not loop.last %}, {% endif %}{% endfor %})
{{ select }}
