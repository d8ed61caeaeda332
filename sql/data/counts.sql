{# The counts and ranges that validation and the summary need. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{# An outcome beyond the limit is refused afterwards. Here it must not overflow the variance. #}
{% set y %}CASE WHEN {{ unit.usable(units) }} AND abs(y) <= {{ limit }} THEN y END{% endset %}
SELECT
    count(CASE WHEN treated = 1 AND {{ unit.usable(units) }} THEN 1 END) AS n_treated,
    count(CASE WHEN treated = 0 AND {{ unit.usable(units) }} THEN 1 END) AS n_control,
    count(CASE WHEN treated = 1 THEN 1 END) AS all_treated,
    count(CASE WHEN treated = 0 THEN 1 END) AS all_control,
    count(*) - count(treated) AS n_no_treatment,
    count(CASE WHEN lacks_outcome THEN treated END) AS n_no_outcome,
    count(CASE WHEN NOT ({{ keys.has_values(units.book|selectattr("has_nulls")) }}) THEN treated END)
        AS n_incomplete,
    count(CASE WHEN y <> 0 AND y <> 1 THEN treated END) AS n_not_binary,
{% for c in units.book.binned %}
    max(abs(r{{ c.place }})) AS r{{ c.place }}_largest,
{% endfor %}
{% for role in measures %}
{% set size %}abs(CAST({{ ("given_" ~ role)|name }} AS {{ engine.double }})){% endset %}
    max(CASE WHEN {{ size }} < CAST('Infinity' AS {{ engine.double }}) THEN {{ size }} END) AS {{ (role ~ "_largest")|name }},
{% endfor %}
    max(abs(y)) AS y_largest,
    avg({{ y }}) AS y_mean,
    var_pop({{ y }}) AS y_variance
FROM {{ units.table }}
