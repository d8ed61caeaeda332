{# With replacement on a score: each focal unit's `ratio` nearest units of the other arm.

   In the order of stratum and score, they lie within `ratio` places of it among that arm. Equal
   scores are in seeded order, which spreads the use over tied units.

   With `tied`, every unit within that factor of the last one's distance is kept too. The line then
   holds points, each standing for the units of one arm, stratum and score. Focal units at one point
   share a group, as do those with a tie and the same neighbours. Each gets a row too, with the
   `n_pairs` and total `distance` that it would have with ties broken. A neighbour's `n_pairs` is 0. #}
{% import "macros/keys.sql" as keys %}
{% set words = constraints.words %}
{% set stratum %}{% for word in words %}stratum{{ word }}, {% endfor %}{% endset %}
WITH units AS {% if tied %}{{ engine.materialized }}{% endif %}(
    SELECT {% for word in words %}k{{ word }} & {{ constraints.masks[word] }} AS stratum{{ word }}, {% endfor %}ordinal, draw, treated, position
    FROM (
{{ scored }}
    ) AS scored
    WHERE is_usable AND NOT is_trimmed AND {{ keys.has_values(constraints.needed) }}
),
{% if tied %}
points AS (
    SELECT {{ stratum }}treated, position, min(ordinal) AS ordinal, min(draw) AS draw, count(*) AS size
    FROM units
    GROUP BY {{ stratum }}treated, position
),
{% endif %}
line AS {{ engine.materialized }}(
    SELECT {{ stratum }}ordinal, treated, position,{% if tied %} size,{% endif +%}
        sum(1 - treated) OVER so_far AS count0,
        sum(treated) OVER so_far AS count1
    FROM {% if tied %}points{% else %}units{% endif +%}
    WINDOW so_far AS (ORDER BY {{ stratum }}position, draw, ordinal ROWS UNBOUNDED PRECEDING)
),
candidates AS (
{% for arm in focal %}
    SELECT centres.ordinal AS centre, others.ordinal AS member, step,
{% if tied %}
        others.treated AS arm, others.count{{ 1 - arm }} AS rank_in_arm, others.size,
{% endif %}
        abs(centres.position - others.position) AS distance
    FROM (
        SELECT *, unnest({{ range(1 - ratio, ratio + 1)|list|array("bigint") }}) AS step
        FROM line WHERE treated = {{ arm }}
    ) AS centres
    JOIN line AS others
        ON others.treated = {{ 1 - arm }} AND others.count{{ 1 - arm }} = centres.count{{ 1 - arm }} + step
        {%- for word in words %} AND others.stratum{{ word }} = centres.stratum{{ word }}{% endfor +%}
{% if not loop.last %}
    UNION ALL
{% endif %}
{% endfor %}
){% if tied %},
counted AS (
    SELECT *, least(size, greatest(0, {{ ratio }} + size - sum(size) OVER so_far)) AS n_pairs
    FROM candidates
    WHERE distance <= {{ reach }}
    WINDOW so_far AS (PARTITION BY centre ORDER BY distance, step ROWS UNBOUNDED PRECEDING)
),
neighbours AS {{ engine.materialized }}(
    SELECT centre, member, arm, rank_in_arm, size, distance, CAST(n_pairs AS bigint) AS n_pairs
    FROM (
        SELECT *, max(CASE WHEN n_pairs > 0 THEN distance END) OVER (PARTITION BY centre) AS radius
        FROM counted
    ) AS measured
    WHERE distance <= radius * {{ tied }}
),
focal AS {{ engine.materialized }}(
    SELECT centre AS point, sum(n_pairs * distance) AS distance, CAST(sum(n_pairs) AS bigint) AS n_pairs,
        CASE WHEN sum(size) > {{ ratio }}
            THEN min(centre) OVER (PARTITION BY arm, min(rank_in_arm), max(rank_in_arm))
            ELSE centre
        END AS centre
    FROM neighbours
    GROUP BY neighbours.centre, arm
),
grouped AS (
    SELECT centre, point, distance, n_pairs FROM focal
    UNION ALL
    SELECT focal.centre, member, min(neighbours.distance), 0
    FROM neighbours
    JOIN focal ON focal.point = neighbours.centre
    GROUP BY focal.centre, member
)
SELECT centre, located.ordinal AS member, distance, n_pairs
FROM grouped
JOIN (
    SELECT ordinal, min(ordinal) OVER (PARTITION BY {{ stratum }}treated, position) AS point FROM units
) AS located USING (point)
{% else %}

SELECT centre, member, distance
FROM (
    SELECT *, row_number() OVER (PARTITION BY centre ORDER BY distance, abs(4 * step - 1)) AS nearness
    FROM candidates
    WHERE distance <= {{ reach }}
) AS ranked
WHERE nearness <= {{ ratio }}
{% endif %}
