{# What Spark spells in its own way. Nothing here depends on ANSI mode or the session's zone. #}

{% set double = "double"|safe %}
{% set text = "string"|safe %}
{% set materialized = ""|safe %}
{% set bytewise = "COLLATE UTF8_BINARY"|safe %}

{# Expressions #}

{# Bytes that are not UTF-8 would not come back from Python as they went. #}
{% macro as_text(x) %}
{% set text %}CAST({{ x }} AS string) COLLATE UTF8_BINARY{% endset %}
if(is_valid_utf8({{ text }}), {{ text }}, '0x' || hex({{ text }}))
{%- endmacro %}

{% macro xor(a, b) %}(({{ a }}) ^ ({{ b }})){% endmacro %}

{% macro md5_bits(text) %}CAST(conv(substr(md5({{ text }}), 1, 15), 16, 10) AS bigint){% endmacro %}

{% macro whole(x) %}CAST(CAST(floor({{ x }}) AS decimal(38)) % 4611686018427387904 AS bigint){% endmacro %}

{% macro in_utc(x) %}timestampadd(MICROSECOND, unix_micros({{ x }}), TIMESTAMP_NTZ '1970-01-01'){% endmacro %}

{% macro seconds(column) %}
{% if column.kind == "instant" %}unix_micros({{ column.ref }})
{%- else %}timestampdiff(MICROSECOND, TIMESTAMP_NTZ '1970-01-01', CAST({{ column.ref }} AS timestamp_ntz))
{%- endif %} / 1e6
{%- endmacro %}

{% macro interval_seconds(x) %}CAST(CAST({{ x }} AS interval day to second) AS decimal(25, 6)){% endmacro %}

{# Spark would compare a text with a float or a decimal as a double, which is not exact. #}
{% macro against_text(x) %}CAST({{ x }} AS string){% endmacro %}

{% macro value_of(text, kind) %}
{% if kind == "decimal" %}try_cast({{ text|text }} AS decimal(38, {{ [text.partition(".")[2]|length, 38]|min }}))
{%- else %}{{ text|text }}
{%- endif %}
{% endmacro %}

{% macro item(array, ordinal) %}element_at({{ array }}, CAST({{ ordinal }} AS integer)){% endmacro %}

{# An array is searched from its start, so many texts are joined instead. #}
{% macro ordinal_among(x, texts) %}
{% if texts|length > 100 -%}
(SELECT max(listed_at) + CAST(1 AS bigint) FROM (
    SELECT {{ hint_size(texts|length) }} posexplode({{ texts|array("text") }}) AS (listed_at, listed_text)
) WHERE listed_text = {{ x }})
{%- else %}nullif(array_position({{ texts|array("text") }}, {{ x }}), 0)
{%- endif %}
{% endmacro %}

{% macro text_at(ordinal, texts) %}get({{ texts|array("text") }}, CAST({{ ordinal }} AS integer)){% endmacro %}

{# Rows #}

{% macro rows(columns) %}
SELECT inline(arrays_zip({% for values in columns.values() %}{{ values }}{% if not loop.last %}, {% endif %}{% endfor %}))
    AS ({% for name in columns %}{{ name|name }}{% if not loop.last %}, {% endif %}{% endfor %})
{% endmacro %}

{% macro numbers(last) %}range(1, {{ last + 1 }}) AS numbers (id){% endmacro %}

{% macro repeated(times) %}LATERAL VIEW explode(sequence(CAST(1 AS bigint), {{ times }})) repetitions AS repetition{% endmacro %}

{% macro hint_size(rows) %}{% if rows is not none and rows <= 250000 %}/*+ BROADCAST */{% endif %}{% endmacro %}

{# One task takes the rows either way, but without a partition Spark logs a page of warnings. #}
{% macro as_one(column) %}PARTITION BY least({{ column }}, 0){% endmacro %}

{# Grouping shuffles the pool once, and the two joins twice. #}
{# Tables #}

{# In the catalog's own format. #}
{% macro create(step, name, select, mark) %}
CREATE TABLE {{ name }} COMMENT {{ mark|text }} AS
{{ select }}
{% endmacro %}

{% macro view(name, select, mark) %}
CREATE OR REPLACE VIEW {{ name }} COMMENT {{ mark|text }} AS
{{ select }}
{% endmacro %}

{% macro rename(old, new) %}ALTER TABLE {{ old }} RENAME TO {{ new }}{% endmacro %}

{% macro count(table) %}SELECT count(*) AS n_rows FROM {{ table }}{% endmacro %}

{% macro explain(relation) %}EXPLAIN EXTENDED SELECT * FROM {{ relation }} AS source{% endmacro %}

{% macro tables_in(schema) %}SHOW TABLES{% if schema %} IN {{ schema }}{% endif %}{% endmacro %}

{# Publishing #}

{# All the tables of one version as one query, in which each has a column to itself. #}
{% macro edition(version, tables, is_empty) %}
{% for part, table in tables.items() %}
SELECT {{ version|text }} AS version, {{ part|text }} AS part
{%- for other in tables %}, {% if other == part %}struct(*){% else %}NULL{% endif %} AS {{ ("of_" ~ other)|name }}{% endfor +%}
FROM {{ table }}{% if is_empty %} WHERE FALSE{% endif +%}
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
{% endmacro %}

{# One write to the catalog. #}
{% macro switch(current, select) %}
ALTER VIEW {{ current }} AS
{{ select }}
{% endmacro %}

{% macro version_of(current) %}SELECT version FROM {{ current }} WHERE part = 'run'{% endmacro %}

{# One table of whichever version is current, with whatever columns it then has. #}
{% macro window(name, current, part, mark) %}
CREATE VIEW IF NOT EXISTS {{ name }} COMMENT {{ mark|text }} WITH SCHEMA EVOLUTION AS
SELECT {{ ("of_" ~ part)|name }}.* FROM {{ current }} WHERE part = {{ part|text }}
{% endmacro %}
