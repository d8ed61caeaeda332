{# Which units take part. #}
{% import "macros/keys.sql" as keys %}

{% macro usable(units) -%}
(treated IS NOT NULL
{%- if units.outcome %} AND y IS NOT NULL{% endif %}
{%- for outcome in units.further %} AND {{ outcome.column|name }} IS NOT NULL{% endfor %}
{%- if units.columns.sample_weight %} AND coalesce(sample_weight, 0) > 0{% endif %}
{%- if units.required %} AND {{ keys.has_values(units.required) }}{% endif %})
{%- endmacro %}

{# The outcomes, and any cluster and survey weight. #}
{% macro responses(units) -%}
y{% for outcome in units.further %}, {{ outcome.column|name }}{% endfor %}{% if units.columns.cluster %}, cluster_id{% endif %}
{%- if units.columns.sample_weight %}, sample_weight{% endif %}
{%- endmacro %}

{# The holdout takes whole clusters. #}
{% macro holdout_draw(units) %}{% if units.columns.cluster %}cluster_id{% else %}draw{% endif %}{% endmacro %}

{% macro drawn(cuts, by="draw"|name) -%}
{{ by }} <= CASE treated WHEN 1 THEN {{ cuts.treated }} ELSE {{ cuts.control }} END
{%- endmacro %}

{% macro in_pool(units) -%}
({{ usable(units) }}{% if units.holdout_cuts %} AND NOT {{ drawn(units.holdout_cuts, holdout_draw(units)) }}{% endif %})
{%- endmacro %}

{# The columns that every method's memberships pass on to the design. A unit of an ordinary
   match has one row. #}
{% macro passed_on(units) -%}
unit_id AS row_id, unit_id, draw, treated, {{ responses(units) }}, {{ keys.coded(units.book) }},
    {% for column in units.columns.keep %}kept{{ loop.index0 }}, {% endfor %}is_usable, in_pool, 0 AS subgroup
{%- endmacro %}

{# 1 for a row's membership of its main group, else 0. #}
{% macro matched() %}CASE WHEN is_main AND group_id IS NOT NULL THEN 1 ELSE 0 END{% endmacro %}

{# The same, times any survey weight. #}
{% macro matched_weight(spec) %}{{ matched() }}{% if spec.is_weighted %} * sample_weight{% endif %}{% endmacro %}

{# The mean of an expression that is NULL for the rows that do not count. #}
{% macro mean(x, spec) %}
{% if spec.is_weighted %}sum(sample_weight * {{ x }}) / sum(CASE WHEN {{ x }} IS NOT NULL THEN sample_weight END)
{%- else %}avg({{ x }})
{%- endif %}
{% endmacro %}

{# The columns that a design's rows have only with clusters or survey weights. #}
{% macro sampling(spec) %}{% if spec.cluster %}cluster_id, {% endif %}{% if spec.is_weighted %}sample_weight, {% endif %}{% endmacro %}

{# One column of the outcome: the indicator of a class, or the centred value. #}
{% macro target(outcome, ordinal) %}
{% if outcome.classes %}CAST(CASE WHEN {{ outcome.column|name }} = {{ ordinal }} THEN 1 ELSE 0 END AS {{ engine.double }})
{%- else %}({{ outcome.column|name }} - {{ outcome.origin }})
{%- endif %}
{% endmacro %}

{# A seeded order with no ties. The draws of small integer ids are distinct already. #}
{% macro distinct_draw(units) %}
{% if units.ordinal == "ordinal" %}((draw & 2147483647) << 32) + ordinal{% else %}draw{% endif %}
{% endmacro %}

{# Is a row of a design's `rows` in any group? #}
{% macro grouped(spec) %}{% if spec.overlapping %}n_groups > 0{% else %}group_id IS NOT NULL{% endif %}{% endmacro %}
