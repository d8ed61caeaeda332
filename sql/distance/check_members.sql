{# What is wrong with the given sets: an unknown id, or a unit with no one main set. #}
WITH shared AS (
    SELECT min(given_id) AS given_id, treated, count(CASE WHEN is_marked THEN 1 END) <> 1 AS is_unclear
    FROM {{ members }}
    GROUP BY unit_id, treated
    HAVING count(*) > 1
)
SELECT
    (SELECT min(given_id) FROM {{ listed }} WHERE unit_id IS NULL) AS unknown,
    (SELECT count(DISTINCT label) FROM {{ listed }})
        - (SELECT coalesce(max(number), 0) FROM {{ members }}) AS n_one_armed,
    (SELECT count(*) FROM (
        SELECT unit_id FROM {{ listed }} WHERE is_usable GROUP BY unit_id HAVING count(DISTINCT label) > 1
    ) AS reused) AS n_reused,
    count(*) > 0 AS is_overlapping,
    min(CASE WHEN is_unclear AND treated = 1 THEN given_id END) AS unclear_treated,
    min(CASE WHEN is_unclear AND treated = 0 THEN given_id END) AS unclear_control
FROM shared
