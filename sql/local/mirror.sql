{# Gives the copy of a warehouse's table that table's name. As a view, it cannot be written to. #}
CREATE SCHEMA IF NOT EXISTS {{ name.schema[-1]|name }};
CREATE OR REPLACE VIEW {{ name }} AS SELECT * FROM {{ table }}
