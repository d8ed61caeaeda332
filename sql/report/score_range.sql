{# The least and the greatest score. #}
SELECT min(score) AS low, max(score) AS high FROM {{ tables.units }}
