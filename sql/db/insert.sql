{# More rows for a scratch table. #}
INSERT INTO {{ table }}
{{ select }}
