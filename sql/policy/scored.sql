{# The units that have scores. #}
SELECT * FROM {{ scores }} WHERE status = 'scored'
