{# Removes a table that ame_sql made. #}
DROP TABLE IF EXISTS {{ table }}
