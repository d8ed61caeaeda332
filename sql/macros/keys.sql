{# Packed keys: columns k0, k1, ... hold a bit field for each covariate. #}

{% macro words(book) %}{% for word in book.words %}k{{ word }}{% if not loop.last %}, {% endif %}{% endfor %}{% endmacro %}

{# A group's key: the words of its units, masked. #}
{% macro group_words(words) %}{% for word in words %}g{{ word }}{% if not loop.last %}, {% endif %}{% endfor %}{% endmacro %}

{# The keys, then the raw values of binned covariates. #}
{% macro coded(book) %}{{ words(book) }}{% for c in book.binned %}, r{{ c.ordinal }}{% endfor %}{% endmacro %}

{# The code of a covariate, or the value of a chunk of them. #}
{% macro field(f) %}((k{{ f.word }} >> {{ f.shift }}) & {{ f.mask }}){% endmacro %}

{% macro has_values(covariates) -%}
{% for c in covariates %}{{ field(c) }} <> {{ c.null_code }}{% if not loop.last %} AND {% endif %}{% else %}TRUE{% endfor %}
{%- endmacro %}

{# A linear model's prediction: one array lookup for each chunk of the key. Brackets every 30
   terms keep a long sum within the engines' limits on depth. #}
{% macro predict(score) %}
({{ score.intercept }}
{%- for batch in score.slopes|batch(30) %} + (
{%- for ordinal, slope in batch %}{{ slope }} * r{{ ordinal }}{% if not loop.last %} + {% endif %}{% endfor %})
{%- endfor %}
{%- for batch in score.lookups|batch(30) %} + (
{%- for chunk, offsets, slopes in batch %}
{% set at %}{{ field(chunk) }} + 1{% endset %}
{{ engine.item(offsets|array("double precision"), at) }}
{%- if slopes %} + {{ engine.item(slopes|array("double precision"), at) }} * coalesce(r{{ chunk.binned.ordinal }}, 0){% endif %}
{%- if not loop.last %} + {% endif %}
{%- endfor %})
{%- endfor %})
{%- endmacro %}

{# A flexible model's prediction; see models/terms.py. #}
{% macro formula(f) %}
{% set parts = [] %}
{% for chunk, table in f.lookups %}
{% set part %}{{ lookup(table, field(chunk)) }}{% endset %}{% set _ = parts.append(part) %}
{% endfor %}
{% for ordinal, pieces in f.curves %}
{% set part -%}
CASE{% for end, intercept, slope in pieces[:-1] %} WHEN r{{ ordinal }} < {{ end }} THEN {{ intercept }} + {{ slope }} * r{{ ordinal }}{% endfor %}
 WHEN r{{ ordinal }} IS NULL THEN 0 ELSE {{ pieces[-1][1] }} + {{ pieces[-1][2] }} * r{{ ordinal }} END
{%- endset %}{% set _ = parts.append(part) %}
{% endfor %}
{% for term, table in f.products %}
{% set index %}{% for _ in term.cells %}({% endfor %}0{% for factor in term.cells %} * {{ factor.size }} + {{ cell(factor, f.book) }}){% endfor %}{% endset %}
{% set part %}{{ lookup(table, index) if term.cells else table[0] }}{% for each in term.ramps %} * {{ ramp(each, f.book) }}{% endfor %}{% endset %}
{% set _ = parts.append(part) %}
{% endfor %}
({{ f.intercept }}
{%- for batch in parts|batch(30) %} + ({% for part in batch %}{{ part }}{% if not loop.last %}

    + {% endif %}{% endfor %})
{%- endfor %})
{%- endmacro %}

{% macro lookup(table, index, type="double precision") %}
{% set ordinal %}CAST({{ index }} AS integer) + 1{% endset %}
{{ engine.item(table|array(type), ordinal) }}
{%- endmacro %}

{% macro cell(factor, book) %}
{% set r = ("r" ~ factor.ordinal)|name %}
{% if factor.cuts is defined %}
{% set x %}
{% if factor.divisor %}(({{ r }} + {{ factor.divisor.numerator_origin }}) / nullif(greatest(r{{ factor.divisor.ordinal }} + {{ factor.divisor.origin }}, 0), 0))
{%- else %}{{ r }}
{%- endif %}
{% endset -%}
CASE WHEN {{ x }} IS NULL THEN 0 ELSE {{ interval(x, factor.cuts, 1) }} END
{%- elif factor.lowest is defined %}
{% set steps %}floor(({{ r }} - {{ factor.lowest }}) / {{ factor.step }} + {{ 0.5 }}){% endset %}
{% set count = factor.size - 1 %}
{% if factor.is_cycle -%}
coalesce(1 + {{ steps }} - floor({{ steps }} / {{ 1.0 * count }}) * {{ count }}, 0)
{%- else -%}
CASE WHEN {{ r }} >= {{ factor.lowest - factor.step / 2 }} AND {{ r }} < {{ factor.lowest + (count - 0.5) * factor.step }} THEN least(1 + {{ steps }}, {{ count }}) ELSE 0 END
{%- endif %}
{%- elif factor.merged is none %}{{ field(book.covariates[factor.ordinal]) }}
{%- else %}{{ lookup(factor.merged.tolist(), field(book.covariates[factor.ordinal]), "bigint") }}
{%- endif %}
{% endmacro %}

{% macro ramp(of, book) %}
{% set r = ("r" ~ of.ordinal)|name %}
{% if of.by_code is none -%}
CASE WHEN {{ r }} IS NULL THEN 0 ELSE (least(greatest({{ r }}, {{ of.low }}), {{ of.high }}) - {{ of.center }}) / {{ of.spread }} END
{%- else %}{{ lookup(of.at(of.by_code).tolist(), field(book.covariates[of.ordinal])) }}
{%- endif %}
{% endmacro %}

{# `first` plus how many of the cuts are at most x, found by halves. #}
{% macro interval(x, cuts, first) %}
{% set half = cuts|length // 2 %}
{% if cuts -%}
CASE WHEN {{ x }} < {{ cuts[half] }} THEN {{ interval(x, cuts[:half], first) }} ELSE {{ interval(x, cuts[half + 1:], first + half + 1) }} END
{%- else %}{{ first }}
{%- endif %}
{% endmacro %}

{# The interval between cuts that a score falls in, from 1. #}
{% macro stratum(score, cuts) %}{{ interval(score, cuts, 1) }}{% endmacro %}
