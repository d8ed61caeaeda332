-- One row for each customer. Every covariate was known before the promotion.
SELECT id AS customer_id,
    CASE x1 WHEN 0 THEN 'north' WHEN 1 THEN 'south' ELSE 'west' END AS region,
    CASE x2 WHEN 0 THEN 'free' WHEN 1 THEN 'plus' ELSE 'pro' END AS plan,
    x3 AS device,
    x4 AS channel,
    x5 AS tenure,
    x6 AS cohort,
    treated = 1 AS got_promo,
    outcome AS spend
FROM {{ source('raw', 'raw_customers') }}
