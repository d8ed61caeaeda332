{# The adopters among some rows, the controls' rows, and the longest history of any adopter. #}
SELECT coalesce(sum(treated * n_units), 0) AS n_treated, count(CASE WHEN treated = 0 THEN 1 END) AS n_control_rows,
    max(treated * history) AS history
FROM {{ stack }}
