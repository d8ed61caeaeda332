{# Each arm of a few groups: its mean outcome, and the covariates of its first member. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/values.sql" as values %}
WITH ranked AS (
    SELECT members.group_id, unit_id, treated,
        {%+ if run.outcome and not run.outcome.classes %}avg(outcome) OVER (PARTITION BY members.group_id, treated){% else %}NULL{% endif %} AS mean,
        row_number() OVER (
            PARTITION BY members.group_id, treated ORDER BY {{ values.sortable("unit_id"|name, run.spec.id_kind) }}
        ) AS turn
    FROM {{ tables.members }} AS members
    JOIN {{ tables.units }} AS units USING (unit_id)
    WHERE members.group_id IN ({% for id in groups %}{{ id }}{% if not loop.last %}, {% endif %}{% endfor %})
)
SELECT group_id, treated, mean, {{ keys.coded(run.spec.book) }}
FROM ranked
JOIN {{ tables.codes }} AS codes USING (unit_id)
WHERE turn = 1
