{# The largest gap between the arms' eCDFs of one measure, before and after matching. `before` and
   `after` hold what a unit of each arm adds to the gap. Tied values step together. #}
WITH gaps AS (
    SELECT
        sum(CASE WHEN treated THEN {{ before[1] }} ELSE {{ before[0] }} END) OVER upwards AS gap_before,
        sum(weight * CASE WHEN treated THEN {{ after[1] }} ELSE {{ after[0] }} END) OVER upwards AS gap_after
    FROM {{ table }}
    WHERE v{{ place }} IS NOT NULL
    WINDOW upwards AS (ORDER BY v{{ place }})
)
SELECT max(abs(gap_before)) AS ecdf_before, max(abs(gap_after)) AS ecdf_after FROM gaps
