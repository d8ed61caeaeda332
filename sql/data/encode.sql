{# One narrow row for each row of the source, its covariates packed into keys. #}
{% import "macros/values.sql" as values %}
{% import "data/responses.sql" as read %}
{% set columns, book = encoding.columns, encoding.book %}
{% macro shifted_code(c) %}
{% set value, texts = values.category(encoding.categories[c.name]), encoding.texts[c.name] %}
{% if encoding.counts_up(c) -%}
coalesce(CAST({{ value }} AS bigint) - {{ texts[0]|int }} + 1, {{ c.null_code }}) * {{ 2 ** c.shift }}
{%- elif texts|length > 24 -%}
(coalesce({{ engine.ordinal_among(values.as_text(value), texts) }}, {{ c.null_code }}) << {{ c.shift }})
{%- else -%}
CAST({{ values.recode(value, c.shifted(texts), c.null_code * 2 ** c.shift) }} AS bigint)
{%- endif %}
{% endmacro %}
SELECT
{% if columns.id %}
    {{ columns.id.ref }} AS unit_id,
    coalesce({{ values.draw(columns.id, salt) }}, 0) AS draw,
{% else %}
    CAST(0 AS bigint) AS draw,
{% endif %}
    {{ read.arm(columns, encoding) }} AS treated,
    {{ read.y(columns, encoding) }} AS y,
{% for outcome, codes in encoding.further %}
{% set column = columns.further[loop.index0] %}
{% set y = values.number(column) if codes is none else read.coded(column, codes) %}
    CAST({% if encoding.fills_outcome %}coalesce({{ y }}, 0){% else %}{{ y }}{% endif %} AS {{ engine.double }}) AS {{ outcome.column|name }},
{% endfor %}
{% if columns.sample_weight %}
    CAST({{ values.number(columns.sample_weight) }} AS {{ engine.double }}) AS sample_weight,
{% endif %}
{% if columns.cluster %}
    coalesce({{ values.draw(columns.cluster, cluster_salt) }}, {{ values.draw(columns.id, salt) }}, 0) AS cluster_id,
{% endif %}
{% for word in book.words %}
{% for c in book if c.word == word %}
    {%+ if not loop.first %}    + {% endif %}{{ shifted_code(c) }}{% if loop.last %} AS k{{ word }},{% endif +%}
{% endfor %}
{% endfor %}
{% for c in book.binned %}
    {{ values.binned_number(encoding.categories[c.name]) }} - {{ c.bins.origin }} AS r{{ c.ordinal }},
{% endfor %}
{% for option, column in columns.extras.items() %}
    {{ column.ref }} AS {{ ("given_" ~ option)|name }},
{% endfor %}
{% for column in columns.keep %}
    {{ column.ref }} AS kept{{ loop.index0 }},
{% endfor %}
    ({{ read.outcome(columns, encoding) }}) IS NULL AS lacks_outcome
FROM {{ rows }} AS source
