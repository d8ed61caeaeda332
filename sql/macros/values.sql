{# How a source's columns are read, the same way on every engine. #}

{% macro as_text(x) %}{{ engine.as_text(x) }}{% endmacro %}

{# A number, interval or amount of money as a float, which may be NaN or infinite. #}
{% macro as_double(x, kind) -%}
CAST({% if kind == "duration" %}{{ engine.interval_seconds(x) }}{% elif kind == "money" %}CAST({{ x }} AS numeric)
{%- else %}{{ x }}{% endif %} AS {{ engine.double }})
{%- endmacro %}

{# A value that sorts, groups and prints the same on every engine. #}
{% macro comparable(x, kind) %}
{% if kind in ("text", "other") %}{{ as_text(x) }}
{%- elif kind == "caseless" %}{{ as_text(engine.lower_case(x)) }}
{%- elif kind == "duration" %}{{ as_double(x, kind) }}
{%- elif kind == "money" %}trim_scale(CAST({{ x }} AS numeric))
{%- elif kind == "float" %}CASE WHEN {{ x }} = 0 THEN abs({{ x }}) ELSE {{ x }} END
{%- elif kind == "decimal" %}{{ engine.plain_decimal(x) }}
{%- elif kind == "instant" %}{{ engine.in_utc(x) }}
{%- else %}{{ x }}
{%- endif %}
{% endmacro %}

{% macro any_number(column) -%}
{% if column.is_time %}CAST({{ engine.seconds(column) }} AS {{ engine.double }}){% else %}{{ as_double(column.ref, column.kind) }}{% endif %}
{%- endmacro %}

{# A column as a finite number, or NULL. NaN sorts above infinity. #}
{% macro number(column) %}
{% set x = any_number(column) %}
{% if column.kind == "integer" %}{{ x }}
{%- else %}CASE WHEN abs({{ x }}) < CAST('Infinity' AS {{ engine.double }}) THEN {{ x }} END
{%- endif %}
{% endmacro %}

{% macro if_infinite(date, low, high) -%}
CASE CAST({{ date.ref }} AS {{ engine.text }}) WHEN '-infinity' THEN {{ low }} WHEN 'infinity' THEN {{ high }} END
{%- endmacro %}

{# A binned column as a number. An infinite date counts as the finite end of its bin. #}
{% macro binned_number(c) %}
{% if c.column.is_time and c.bins.cuts %}coalesce({{ number(c.column) }}, {{ if_infinite(c.column, c.bins.cuts[0], c.bins.cuts[-1]) }})
{%- else %}{{ number(c.column) }}
{%- endif %}
{% endmacro %}

{% macro is_below(c, cut) -%}
{{ any_number(c.column) }} < {{ cut }}
{%- if c.column.kind == "float" and c.bins.single(cut) %} AND {{ any_number(c.column) }} <> {{ c.bins.single(cut) }}{% endif %}
{%- endmacro %}

{# The branches that find a value's bin among those from `first` to `last`. Many are halved. #}
{% macro bin_branches(c, first, last) %}
{% set half = (first + last) // 2 %}
{% if last - first > 16 %} WHEN {{ is_below(c, c.bins.cuts[half]) }} THEN CASE{{ bin_branches(c, first, half) }} END{{ bin_branches(c, half + 1, last) }}
{%- else %}{% for index in range(first, last) %} WHEN {{ is_below(c, c.bins.cuts[index]) }} THEN {{ index }}{% endfor %} ELSE {{ last }}
{%- endif %}
{% endmacro %}

{# A category's value: the column's own, or the index of its bin. A missing value is tested for
   just once, since DuckDB's planner is slow on repeated expressions. #}
{% macro category(c) %}
{% if c.bins -%}
CASE WHEN {{ number(c.column) }} IS NULL THEN {% if c.column.is_time and c.bins.cuts %}{{ if_infinite(c.column, 0, c.bins.cuts|length) }}{% else %}NULL{% endif %}
{{- bin_branches(c, 0, c.bins.cuts|length) }} END
{%- else %}{{ comparable(c.column.ref, c.column.kind) }}
{%- endif %}
{% endmacro %}

{# The number that `codes` gives for a value, or `otherwise`. #}
{% macro recode(x, codes, otherwise=none) -%}
CASE {{ engine.against_text(x) }}{% for text, code in codes %} WHEN {{ text|text }} THEN {{ code }}{% else %} WHEN NULL THEN 0{% endfor %} ELSE {{ otherwise }} END
{%- endmacro %}

{# A 32-bit mix of a bigint, one-to-one below 2^32. No product overflows 63 bits. #}
{% macro mix(x, salt) %}
{% set folded %}((({{ x }} & 4294967295) + (({{ x }} >> 32) & 4294967295) * 625341585 + {{ salt[0] }}) & 4294967295){% endset %}
{{ shuffled(multiplied(multiplied(folded, 569420461, salt[1]), 1935289751, 0), 15) }}
{%- endmacro %}
{% macro multiplied(x, odd, add) %}(({{ shuffled(x, 16) }} * {{ odd }} + {{ add }}) & 4294967295){% endmacro %}
{% macro shuffled(x, by) %}{% set high %}({{ x }} >> {{ by }}){% endset %}{{ engine.xor(x, high) }}{% endmacro %}

{# A number strictly between 0 and 1, from a bigint. #}
{% macro uniform(x, salt) %}((CAST({{ mix(x, salt) }} AS {{ engine.double }}) + {{ 0.5 }}) / {{ 4294967296.0 }}){% endmacro %}

{# A seeded hash of an id. Numbers are hashed as numbers, since engines print them differently. #}
{% macro draw(id, salt) %}
{% if id.kind == "integer" %}
{% set x %}CAST({{ id.ref }} AS bigint){% endset %}
{{ mix(x, salt) }}
{%- elif id.is_number %}
{% set x -%}
CASE WHEN {{ number(id) }} IS NOT NULL THEN {{ engine.whole(id.ref) }}
    + CAST(floor(({{ id.ref }} - floor({{ id.ref }})) * 1000000000 + 0.5) AS bigint) * 1000003 END
{%- endset %}
{{ mix(x, salt) }}
{%- else %}
{% set salted %}'{{ salt[0] }}:' || CAST({{ comparable(id.ref, id.kind) }} AS {{ engine.text }}){% endset %}
{{ engine.md5_bits(salted) }}
{%- endif %}
{% endmacro %}

{# An id that `min` accepts. #}
{% macro sortable(x, kind) %}{% if kind == "boolean" %}{{ as_text(x) }}{% else %}{{ comparable(x, kind) }}{% endif %}{% endmacro %}

{# A cast to text drops the padding of a char(n) id, and `concat` keeps it. #}
{% macro is_id(id, kind) -%}
{% set unpadded %}{{ as_text("unit_id"|name) }}{% endset %}
{% if kind == "text" and id.endswith(" ") %}{{ unpadded }} IN ({{ id|text }}, {{ id.rstrip(" ")|text }}) AND concat(unit_id)
{%- elif kind in ("text", "other", "boolean") %}{{ unpadded }}{% else %}unit_id{% endif %} = {{ engine.value_of(id, kind) }}
{%- endmacro %}
