{# The pairs that first match on one of the sets, with that set's place.

   A flag is the top bit of a covariate's field. Adding the lower bits carries into it wherever
   the field is not zero, so a few operations compare all the covariates of a word. A pair has a
   covariate's flag if its patterns differ there, or lack a value. #}
{% from "macros/rows.sql" import listed %}
{% macro nonzero(x, word) %}((({{ x }} & {{ kept.masks[word] - kept.flags[word] }}) + {{ kept.masks[word] - kept.flags[word] }}) | {{ x }}){% endmacro %}
{% macro flags(word) %}
{% set t, c = ("t" ~ word)|name, ("c" ~ word)|name %}
{% if kept.needed -%}
(({{ nonzero(engine.xor(t, c), word) }} | ~{{ nonzero(t, word) }}) & {{ kept.flags[word] }})
{%- else -%}
({{ nonzero(engine.xor(t, c), word) }} & {{ kept.flags[word] }})
{%- endif %}
{% endmacro %}
SELECT sets.ordinal, pairs.*
FROM (
{% for source in sources %}
    SELECT * FROM {{ source }} AS block
{% if not loop.last %}
    UNION ALL
{% endif %}
{% endfor %}
) AS pairs
JOIN {{ listed(sets, "f") }} AS sets ON
{% for word in kept.words %}
    f{{ word }} = {{ flags(word) }}{% if not loop.last %} AND{% endif +%}
{% endfor %}
