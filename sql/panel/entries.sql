{# The units that enter the data in each period, and adopt in each. #}
SELECT adopted, first_period, sum(n_units) AS n FROM {{ units }} GROUP BY adopted, first_period
