{# Each row's part in the estimates: u, d and v of panel/effects.py. `c` marks a control. #}
{% import "panel/macros.sql" as read %}
SELECT corrected.cohort, corrected.relative_period, unit_id, cluster_id, n_units, is_repeated, is_repeated_in_cohort,
    CAST(treated AS {{ engine.double }}) AS d, 1 - treated AS c
{%- for at in outcomes %},
    (change{{ at }} - centre{{ at }}) * CASE treated WHEN 1 THEN 1 ELSE -CAST(n1 AS {{ engine.double }}) / n0 END AS u{{ at }},
    treated * y{{ at }} AS v{{ at }}
{%- endfor +%}
FROM (
{{ read.corrected(members, rows, before, after, outcomes, features, slopes) }}
) AS corrected
JOIN {{ cells }} AS cells ON cells.group_id = corrected.group_id AND cells.relative_period = corrected.relative_period
