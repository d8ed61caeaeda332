{# The counts and ranges that validation and the summary need. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT
    count(CASE WHEN treated = 1 AND {{ unit.usable(units) }} THEN 1 END) AS n_treated,
    count(CASE WHEN treated = 0 AND {{ unit.usable(units) }} THEN 1 END) AS n_control,
    count(CASE WHEN treated = 1 THEN 1 END) AS all_treated,
    count(CASE WHEN treated = 0 THEN 1 END) AS all_control,
    count(*) - count(treated) AS n_no_treatment,
    count(CASE WHEN lacks_outcome THEN treated END) AS n_no_outcome,
    count(CASE WHEN NOT ({{ keys.has_values(units.book|selectattr("has_nulls")) }}) THEN treated END)
        AS n_incomplete,
{% if units.columns.sample_weight %}
    count(CASE WHEN sample_weight >= 0 AND sample_weight < {{ 1e50 }} THEN NULL ELSE treated END) AS n_bad_weight,
    count(CASE WHEN sample_weight = 0 THEN treated END) AS n_no_weight,
{% endif %}
{% for c in units.book.binned %}
    max(abs(r{{ c.ordinal }})) AS r{{ c.ordinal }}_largest,
{% endfor %}
{% for role in measures %}
{% set size %}abs(CAST({{ ("given_" ~ role)|name }} AS {{ engine.double }})){% endset %}
    max(CASE WHEN {{ size }} < CAST('Infinity' AS {{ engine.double }}) THEN {{ size }} END) AS {{ (role ~ "_largest")|name }},
{% endfor %}
{% for column in ["y"] + units.further|map(attribute="column")|list %}
{% set y = column|name %}
{# An outcome beyond the limit is refused afterwards. Here it must not overflow the variance. #}
{% set bounded %}CASE WHEN {{ unit.usable(units) }} AND abs({{ y }}) <= {{ limit }} THEN {{ y }} END{% endset %}
    count(CASE WHEN {{ y }} IS NULL THEN treated END) AS {{ (column ~ "_missing")|name }},
    count(CASE WHEN {{ y }} <> 0 AND {{ y }} <> 1 THEN treated END) AS {{ (column ~ "_not_binary")|name }},
    max(abs({{ y }})) AS {{ (column ~ "_largest")|name }},
    avg({{ bounded }}) AS {{ (column ~ "_mean")|name }},
    var_pop({{ bounded }}) AS {{ (column ~ "_variance")|name }}{% if not loop.last %},{% endif +%}
{% endfor %}
FROM {{ units.table }}
