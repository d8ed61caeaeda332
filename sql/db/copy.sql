{# The rows of a query. #}
{{ select }}
