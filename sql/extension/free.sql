{# The units that a new group may take: without replacement, those that have no group.
   For each entry of `unseen`, a further word of the key holds only the levels that the score never
   saw, so that a pair can be made to agree on them. #}
{% import "macros/keys.sql" as keys %}
SELECT pool.*
{%- for fields in unseen %},
    {%+ for covariate, codes in fields %}{{ keys.lookup(codes, keys.field(covariate), "bigint") }} + {% endfor %}0 AS k{{ book.words|length + loop.index0 }}
{%- endfor +%}
FROM (SELECT * FROM {{ compared }} WHERE can_match{% if has_distance %} AND NOT is_trimmed{% endif %}) AS pool
{% if not overlapping %}
{{ engine.without(standing, "other.unit_id = pool.unit_id"|safe) }}
{% endif %}
