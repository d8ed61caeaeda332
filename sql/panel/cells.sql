{# Each group in each period in which it has both arms: their sizes and means, and the centre of
   each outcome's change. #}
{% import "panel/macros.sql" as read %}
WITH corrected AS (
{{ read.corrected(members, rows, before, after, outcomes, features, slopes) }}
),
sums AS (
    SELECT group_id, cohort, relative_period
{%- for arm, share in (0, "(1 - treated)"|safe), (1, "treated"|safe) %},
        sum({{ share }} * n_units) AS n{{ arm }}
{%- for at in outcomes %}
{%- for kind in ("y"|safe, "change"|safe, "level"|safe) %},
        sum({{ share }} * n_units * {{ kind }}{{ at }}) AS {{ kind }}{{ at }}_{{ arm }}
{%- endfor %}
{%- endfor %}
{%- endfor +%}
    FROM corrected
    GROUP BY group_id, cohort, relative_period
),
cells AS (
    SELECT group_id, cohort, relative_period, CAST(round(n1) AS bigint) AS n1, CAST(round(n0) AS bigint) AS n0
{%- for at in outcomes %}
{%- for kind in ("y"|safe, "change"|safe, "level"|safe) %}
{%- for arm in (0, 1) %},
        {{ kind }}{{ at }}_{{ arm }} / n{{ arm }} AS {{ kind }}{{ at }}_{{ arm }}
{%- endfor %}
{%- endfor %}
{%- endfor +%}
    FROM sums
    WHERE n1 > 0 AND n0 > 0
)
SELECT *
{%- for at in outcomes %},
    CASE WHEN n0 >= {{ least }} THEN change{{ at }}_0
        ELSE sum(n1 * change{{ at }}_0) OVER together / sum(n1) OVER together END AS centre{{ at }}
{%- endfor +%}
FROM cells
WINDOW together AS (PARTITION BY cohort, relative_period)
