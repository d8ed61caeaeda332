{# The usable units of a stored match, with the outcomes asked for and each one's segment.
   The holdout has no covariates here, so it is in no segment. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% import "macros/values.sql" as values %}
{% macro code(at) %}
{% if segments[at].labels %}coalesce({{ engine.ordinal_among(("by" ~ at ~ ".text")|safe, segments[at].labels|list) }}, 0){% else %}0{% endif %}
{% endmacro %}
{% macro filled(x) %}{% if fills %}coalesce({{ x }}, 0){% else %}{{ x }}{% endif %}{% endmacro %}
SELECT units.unit_id, coalesce({{ values.draw(id, salt) }}, 0) AS draw,
    CASE WHEN treated THEN 1 ELSE 0 END AS treated,
{% if own and own.classes %}
    CAST({{ engine.ordinal_among("units.outcome"|safe, own.classes) }} - 1 AS {{ engine.double }}) AS y,
{% else %}
    units.outcome AS y,
{% endif %}
{% for table in outcomes %}
{% for name in table.columns %}
    {{ filled(name|name) }} AS {{ name|name }},
{% endfor %}
{% endfor %}
    {{ keys.coded(book) }}, {{ unit.sampling(spec) }}status = 'matched' AS is_matched, status <> 'holdout' AS in_pool,
    {%+ if outcomes %}outcomes0.unit_id IS NOT NULL{% else %}TRUE{% endif %} AS is_joined,
    CAST({% if segments %}CASE WHEN status = 'holdout' THEN -1 ELSE 0
{%- for segment in segments %} + CAST({{ code(loop.index0) }} AS bigint) * {{ 2 ** segment.field.shift }}{% endfor %} END
{%- else %}0{% endif %} AS bigint) AS segment
FROM (SELECT unit_id, treated, outcome, status{% if spec.is_weighted %}, sample_weight{% endif %} FROM {{ tables.units }} WHERE status <> 'missing') AS units
LEFT JOIN {{ tables.codes }} AS codes ON codes.unit_id = units.unit_id
{% for table in outcomes %}
LEFT JOIN {{ table.select }} AS outcomes{{ loop.index0 }} ON outcomes{{ loop.index0 }}.unit_id = {{ values.as_text(values.comparable(id.ref, id.kind)) if table.as_text else id.ref }}
{% endfor %}
{% for segment in segments %}
LEFT JOIN {{ segment.values }} AS by{{ loop.index0 }} ON by{{ loop.index0 }}.unit_id = units.unit_id
{% endfor %}
