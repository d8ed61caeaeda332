{# How a rule reads its features, and a rule as an expression. Nothing here differs by engine. #}
{% import "macros/values.sql" as values %}

{# A feature as a finite number or as text; else NULL. #}
{% macro value(column) %}
{% if column.is_number or column.is_time %}{{ values.number(column) }}
{%- elif column.kind == "caseless" %}{{ values.comparable(column.ref, column.kind) }}
{%- else %}{{ values.as_text(column.ref) }}
{%- endif %}
{% endmacro %}

{# Like `value`, but an infinite number stays, so that it can be refused. #}
{% macro found(column) %}
{% if column.is_number %}nullif({{ values.as_double(column.ref, column.kind) }}, 'NaN')
{%- else %}{{ value(column) }}
{%- endif %}
{% endmacro %}

{# `first` plus how many of the cuts are at most x, found by halves. #}
{% macro bin_index(x, cuts, first) %}
{% set half = cuts|length // 2 %}
{% if cuts -%}
CASE WHEN {{ x }} < {{ cuts[half] }} THEN {{ bin_index(x, cuts[:half], first) }} ELSE {{ bin_index(x, cuts[half + 1:], first + half + 1) }} END
{%- else %}{{ first }}
{%- endif %}
{% endmacro %}

{# The index of a feature's value or bin, from 1, and 0 for NULL. Of a measure, its value. #}
{% macro code(feature) %}
{% set x = value(feature.column) %}
{% if not feature.is_coded %}{{ x }}
{%- elif not feature.is_text %}CASE WHEN {{ x }} IS NULL THEN 0 ELSE {{ bin_index(x, feature.cuts, 1) }} END
{%- elif feature.values %}coalesce({{ engine.ordinal_among(x, feature.values) }}, 0)
{%- else %}0
{%- endif %}
{% endmacro %}

{% macro literal(value) %}{% if value is string %}{{ value|text }}{% else %}{{ value }}{% endif %}{% endmacro %}

{% macro is_null(column) %}
{% if column.kind in ("float", "decimal") -%}
({{ column.ref }} IS NULL OR CAST({{ column.ref }} AS {{ engine.double }}) = 'NaN')
{%- else %}{{ column.ref }} IS NULL
{%- endif %}
{% endmacro %}

{# NaN is above every number on both engines, so like NULL it fails a comparison. #}
{% macro passes(test, column) %}
{% if test.relation == "null" %}{{ is_null(column) }}
{%- else %}
{% if test.nulls_pass %}{{ is_null(column) }} OR {% elif test.nulls_pass is false %}{{ column.ref }} IS NOT NULL AND {% endif %}
{% if column.is_converted %}{{ value(column) }}
{%- elif test.value is string %}{{ values.as_text(column.ref) }}
{%- elif column.is_number %}{{ column.ref }}
{%- else %}{{ values.number(column) }}
{%- endif %}
{% if test.relation == "<=" %} <= {% elif test.relation == "<" %} < {% else %} = {% endif %}
{% if column.kind == "integer" and test.is_whole %}{{ test.value|int }}{% else %}{{ literal(test.value) }}{% endif %}
{% endif %}
{% endmacro %}

{% macro term(term, column) %}
{% if term.test %}CASE WHEN {{ passes(term.test, column) }} THEN {{ term.weight }} ELSE 0 END
{%- else %}{{ term.weight }} * coalesce({{ values.number(column) }} - {{ term.center }}, 0)
{%- endif %}
{% endmacro %}

{# The action that a rule gives. `columns` are by feature name. #}
{% macro action(rule, columns, actions, depth=0) %}
{% if rule is integer %}{{ literal(actions[rule]) }}
{%- elif rule.terms is defined %}
CASE WHEN {{ rule.intercept }}
{%- for batch in rule.terms|batch(30) %} + (
{% for each in batch %}
    {{ term(each, columns[each.feature]) }}{% if not loop.last %} +{% endif +%}
{% endfor %})
{%- endfor %} > 0 THEN {{ literal(actions[1]) }} ELSE {{ literal(actions[0]) }} END
{%- else %}
CASE WHEN {{ passes(rule.test, columns[rule.test.feature]) }}
{% for _ in range(depth + 1) %}    {% endfor %}THEN {{ action(rule.yes, columns, actions, depth + 1) }}
{% for _ in range(depth + 1) %}    {% endfor %}ELSE {{ action(rule.no, columns, actions, depth + 1) }} END
{%- endif %}
{% endmacro %}

{# What an action gains over the first, in whole steps, so that sums are exact in any order. #}
{% macro gain(action, scale) %}floor((r{{ action }} - r0) * {{ scale }} + {{ 0.5 }}){% endmacro %}

{# The reward of the action in a column. #}
{% macro reward_of(chosen, actions) -%}
CASE {{ chosen }}{% for action in actions %} WHEN {{ loop.index0 }} THEN r{{ loop.index0 }}{% endfor %} END
{%- endmacro %}

{# What the ratio sum(u) / sum(d) and its standard error need. Without d, a mean. #}
{% macro moments(name, u, d=none) -%}
sum({{ u }}) AS {{ (name ~ "_u")|name }}, var_samp({{ u }}) AS {{ (name ~ "_uu")|name }}
{%- if d %}, sum({{ d }}) AS {{ (name ~ "_d")|name }}, var_samp({{ d }}) AS {{ (name ~ "_dd")|name }},
    covar_samp({{ u }}, {{ d }}) AS {{ (name ~ "_ud")|name }}
{%- endif %}
{%- endmacro %}
