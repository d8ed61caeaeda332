{# What the statements of a study over time share. #}
{% import "macros/values.sql" as values %}

{# A number, or a date's day since 1970 in UTC. #}
{% macro moment(column) %}{% if column.is_time %}floor({{ values.number(column) }} / 86400){% else %}{{ values.number(column) }}{% endif %}{% endmacro %}

{% macro key(id) %}{{ values.sortable(id.ref, id.kind) }}{% endmacro %}

{# Has a group several values of this, counting NULL? #}
{% macro varies(x) %}(count({{ x }}) > 0 AND (count({{ x }}) < count(*) OR min({{ x }}) <> max({{ x }}))){% endmacro %}

{# The columns of paths.sql that make a unit's kind. #}
{% macro kind(covariates) %}adopted, first_period, seen{% for column in covariates %}, {{ column.ref }}{% endfor %}{% endmacro %}

{% macro outcome(column) %}
{% if column.kind == "boolean" %}CAST(CAST({{ column.ref }} AS integer) AS {{ engine.double }}){% else %}{{ values.number(column) }}{% endif %}
{% endmacro %}

{# Each member in each period in which it is compared. A control leaves when it adopts. #}
{% macro observed(members, rows, before, after) %}
{{ members }} AS members
    JOIN {{ rows }} AS panel ON panel.unit_id = members.unit_id
        AND period BETWEEN cohort - {{ before }} AND cohort + {{ after }} AND (treated = 1 OR period < adopted)
{%- endmacro %}

{# Those rows, with each outcome's change and level less what the correction predicts. #}
{% macro corrected(members, rows, before, after, outcomes, features, slopes) %}
    SELECT group_id, cohort, period - cohort AS relative_period, members.unit_id, cluster_id, treated, n_units,
        is_repeated, is_repeated_in_cohort
{%- for at in outcomes %},
        y{{ at }}
{%- for kind in ("change"|safe, "level"|safe) %},
        y{{ at }}{% if loop.first %} - base{{ at }}{% endif %}
{%- for x in features if slopes %}
            - coalesce({{ kind }}{{ at }}_x{{ x }} * (x{{ x }} - mean_x{{ x }}), 0)
{%- endfor %} AS {{ kind }}{{ at }}
{%- endfor %}
{%- endfor +%}
    FROM {{ observed(members, rows, before, after) }}
{% if slopes %}
    LEFT JOIN {{ slopes }} AS slopes ON slopes.history = members.history AND slopes.relative_period = period - cohort
{% endif %}
{% endmacro %}
