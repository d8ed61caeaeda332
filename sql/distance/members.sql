{# The usable members of the sets that have both arms. A unit's main set is the one marked as
   such, or else its first. #}
WITH once AS (
    SELECT label, unit_id, treated, min(given_id) AS given_id, bool_or(is_marked) AS is_marked
    FROM {{ listed }}
    WHERE is_usable
    GROUP BY label, unit_id, treated
),
sets AS (
    SELECT label, row_number() OVER (ORDER BY label) AS number
    FROM once
    GROUP BY label
    HAVING min(treated) < max(treated)
)
SELECT *, row_number() OVER (PARTITION BY unit_id ORDER BY is_marked DESC, number) = 1 AS is_main
FROM once
JOIN sets USING (label)
