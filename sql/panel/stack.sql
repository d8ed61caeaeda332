{# Each cohort's adopters and its sample of controls, as they were before it adopted: the covariates
   of the last period, each outcome's lags and their mean `level`, and its `base` before those.
   A row's `history` is the number of periods that this looks back on.
   Where few controls share some adopters' values of the `strict` covariates, more lots are drawn. #}
{% import "macros/values.sql" as values %}
{% set outcomes = range(panel.columns.outcomes|length) %}
{% set waits %}{% if never %}adopted = {{ panel.calendar.size }}{% else %}adopted > cohort{% endif %}{% endset %}
WITH cohorts AS (SELECT * FROM {{ cohorts }} AS listed),
drawn AS (
    SELECT cohort, (first_lot + numbers.id) & {{ lots - 1 }} AS lot
    FROM cohorts JOIN {{ engine.numbers(lots) }} ON numbers.id <= n_lots
),
{% if strict %}
strata AS (
    SELECT cohort, units.unit_id, adopted, n_lots, (lot + {{ 2 * lots - 1 }} - first_lot) & {{ lots - 1 }} AS place,
        count(CASE WHEN adopted = cohort THEN 1 END) OVER stratum AS n_adopters, count(CASE WHEN {{ waits }} THEN 1 END) OVER stratum AS n_controls
    FROM {{ panel.rows }} AS panel
    JOIN cohorts ON period = cohort - 1
    JOIN {{ panel.units }} AS units ON units.unit_id = panel.unit_id
    WINDOW stratum AS (PARTITION BY cohort{% for column in strict %}, {{ column.ref }}{% endfor %})
),
{% endif %}
risk_sets AS (
    SELECT cohort, 1 AS treated, units.* FROM {{ panel.units }} AS units JOIN cohorts ON cohort = adopted
    UNION ALL
    SELECT cohort, 0, units.* FROM {{ panel.units }} AS units JOIN drawn ON drawn.lot = units.lot
    WHERE {{ waits }}
{% if strict %}
    UNION ALL
    SELECT cohort, 0, units.* FROM {{ panel.units }} AS units
    JOIN (
        SELECT cohort, unit_id FROM strata
        WHERE {{ waits }} AND n_adopters > 0 AND place >= n_lots AND place * n_controls < {{ lots }} * (n_adopters + {{ spare }})
    ) AS further ON further.unit_id = units.unit_id
{% endif %}
),
known AS (
    SELECT unit_number * {{ panel.calendar.size }} + cohort AS row_id, cohort, treated, unit_id, cluster_id, adopted, n_units,
        draw + cohort AS seed, least(cohort - first_period, {{ lags_within|length }}) AS history
    FROM risk_sets
    WHERE first_period <= cohort - {{ 2 if lags else 1 }}
){% if lags %},
past AS (
    SELECT row_id
{%- for at in outcomes %}
{%- for k in range(1, lags + 1) %},
        max(CASE WHEN period = cohort - {{ k }} AND n_lags >= {{ k }} THEN y{{ at }} END) AS lag{{ at }}_{{ k }}
{%- endfor %},
        avg(CASE WHEN period < cohort - n_lags THEN y{{ at }} END) AS base{{ at }}
{%- endfor +%}
    FROM (SELECT *, {{ engine.item(lags_within|array("bigint"), "history"|name) }} AS n_lags FROM known) AS known
    JOIN {{ panel.rows }} AS panel ON panel.unit_id = known.unit_id AND period BETWEEN cohort - history AND cohort - 1
    GROUP BY row_id
)
{% endif +%}
SELECT known.row_id, cohort, treated, known.unit_id, cluster_id, adopted, n_units, history, {{ values.mix("seed"|name, salt) }} AS draw
{%- for column in covariates %},
    {%+ if column in categories %}{{ column.ref }}{% else %}{{ values.number(column) }}{% endif %} AS {{ column.ref }}
{%- endfor %}
{%- for at in outcomes %},
{% if lags %}
    {%+ for k in range(1, lags + 1) %}lag{{ at }}_{{ k }}, {% endfor %}base{{ at }},
    (0{% for k in range(1, lags + 1) %} + coalesce(lag{{ at }}_{{ k }}, 0){% endfor %})
        / (1{% for k in range(2, lags + 1) %} + CASE WHEN lag{{ at }}_{{ k }} IS NULL THEN 0 ELSE 1 END{% endfor %}) AS level{{ at }}
{%- else %}
    y{{ at }} AS base{{ at }}
{%- endif %}
{%- endfor +%}
FROM known
JOIN {{ panel.rows }} AS panel ON panel.unit_id = known.unit_id AND period = cohort - 1
{% if lags %}
JOIN past ON past.row_id = known.row_id AND base0 IS NOT NULL
{% endif %}
