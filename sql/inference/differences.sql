{# Each pair's difference, ascending. #}
SELECT difference FROM {{ contrasts }} ORDER BY difference
