{# The moments at which units adopt. #}
SELECT DISTINCT adoption AS moment FROM {{ units }} WHERE adoption IS NOT NULL
