{# The adopters among some rows, and the longest history of any. #}
SELECT count(*) AS n_treated, max(history) AS history FROM {{ stack }} WHERE treated = 1
