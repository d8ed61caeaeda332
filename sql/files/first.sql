{# The first row under the header. #}
SELECT * FROM {{ cells }} AS cells LIMIT 1
