{# With replacement on a score: each focal unit's `ratio` nearest units of the other arm.

   In the order of stratum and score, they lie within `ratio` places of it among that arm. Equal
   scores are in seeded order, which spreads the use over tied units. #}
{% import "macros/keys.sql" as keys %}
{% set words = constraints.words %}
{% set stratum %}{% for word in words %}stratum{{ word }}, {% endfor %}{% endset %}
WITH units AS (
    SELECT {% for word in words %}k{{ word }} & {{ constraints.masks[word] }} AS stratum{{ word }}, {% endfor %}place, draw, treated, position
    FROM (
{{ scored }}
    ) AS scored
    WHERE is_usable AND NOT is_trimmed AND {{ keys.has_values(constraints.needed) }}
),
line AS {{ engine.materialized }}(
    SELECT {{ stratum }}place, treated, position,
        sum(1 - treated) OVER so_far AS count0,
        sum(treated) OVER so_far AS count1
    FROM units
    WINDOW so_far AS (ORDER BY {{ stratum }}position, draw, place ROWS UNBOUNDED PRECEDING)
),
candidates AS (
{% for arm in focal %}
    SELECT centres.place AS centre, others.place AS member, step,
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
)
SELECT centre, member, distance
FROM (
    SELECT *, row_number() OVER (PARTITION BY centre ORDER BY distance, abs(4 * step - 1)) AS nearness
    FROM candidates
    WHERE distance <= {{ reach }}
) AS ranked
WHERE nearness <= {{ ratio }}
