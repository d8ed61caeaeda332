{# A table that only this connection sees. #}
CREATE TEMP TABLE {{ table }} AS
{{ select }}
