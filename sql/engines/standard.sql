{# What an engine spells in the usual way, unless its own file has a macro of the same name. #}

{# Keywords #}

{% set double = "double precision"|safe %}
{% set text = "text"|safe %}
{% set materialized = "MATERIALIZED "|safe %}
{% set bytewise = 'COLLATE "C"'|safe %}

{# Expressions #}

{# Any value as text that compares bytewise. #}
{% macro as_text(x) %}CAST({{ x }} AS text) COLLATE "C"{% endmacro %}

{% macro lower_case(x) %}lower({{ x }}){% endmacro %}

{# A decimal that prints one way for each value. #}
{% macro plain_decimal(x) %}{{ x }}{% endmacro %}

{# An instant, as a timestamp without a zone. #}
{% macro in_utc(x) %}({{ x }} AT TIME ZONE 'UTC'){% endmacro %}

{% macro seconds(column) %}extract(epoch FROM {{ column.ref }}){% endmacro %}

{# The engines compare intervals with years of 360 days, but `epoch` gives a year 365.25. #}
{% macro interval_seconds(x) %}(extract(epoch FROM {{ x }}) - extract(year FROM {{ x }}) * 453600){% endmacro %}

{# A value, to be compared with the text that the engine prints for it. #}
{% macro against_text(x) %}{{ x }}{% endmacro %}

{# A text, to be compared with a column of some kind. #}
{% macro value_of(text, kind) %}{{ text|text }}{% endmacro %}

{# The item of an array at a place, from 1. #}
{% macro item(array, ordinal) %}({{ array }})[{{ ordinal }}]{% endmacro %}

{# Rows #}

{# Rows made in Python, from an array for each column. #}
{% macro rows(columns) %}
SELECT
{% for name, values in columns.items() %}
    unnest({{ values }}) AS {{ name|name }}{% if not loop.last %},{% endif +%}
{% endfor %}
{% endmacro %}

{# The integers from 1, as `id`. #}
{% macro numbers(last) %}generate_series(CAST(1 AS bigint), {{ last }}) AS numbers (id){% endmacro %}

{# Follows a table, to repeat each row `times`, with the column `repetition` from 1. #}
{% macro repeated(times) %}CROSS JOIN LATERAL generate_series(CAST(1 AS bigint), {{ times }}) AS repetitions (repetition){% endmacro %}

{# Follows SELECT in a subquery that is known to have at most so many rows. #}
{% macro hint_size(rows) %}{% endmacro %}

{# Opens a window over all the rows, given a column of positive numbers. #}
{% macro as_one(column) %}{% endmacro %}

{# Ends a query whose table will be scanned for one value of `key` at a time. #}
{% macro cluster_by(key) %}{% endmacro %}

{# Ends a subquery whose columns are costly and used often, so that they are not inlined. #}
{% macro evaluate_once() %}{% endmacro %}

{% macro temporary_view(step, view, select) %}
CREATE TEMPORARY VIEW {{ view }} AS
{{ select }}
{% endmacro %}

{# Joins #}

{# Does a row of `other` have the masked key of this row of `pool`? #}
{% macro shares_key(masks, other) %}
{% set key %}{% for mask in masks %}{% if mask %}, k{{ loop.index0 }} & {{ mask }}{% endif %}{% endfor %}{% endset %}
({{ key[2:] }}) IN (SELECT {{ key[2:] }} FROM {{ other }})
{%- endmacro %}

{# Keeps the rows for which no row of `other` meets the condition. #}
{% macro without(other, condition) %}ANTI JOIN {{ other }} AS other ON {{ condition }}{% endmacro %}

{# Is a set counted sooner if each arm's semi-join runs by itself? See macros/rounds.sql. #}
{% set joins_apart = false %}
