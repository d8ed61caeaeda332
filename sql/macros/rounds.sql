{# The parts of a round. #}
{% import "macros/keys.sql" as keys %}

{# The unmatched patterns whose group, on a covariate set, has both arms.
   Semi-joining the arms on the masked key is a GROUP BY ... HAVING, at a third of the cost.
   Unless the arms are to run `apart`, the second looks only among what the first found. #}
{% macro grouped(round, apart=false) %}
{% set unmatched, masks = round.unmatched, round.kept.masks %}
{% set complete = keys.has_values(round.kept.needed) %}
{# The smaller arm goes in the hash table. #}
{% set few, many = ("n_treated"|name, "n_control"|name)[::1 if round.fewer_treated else -1] %}
{% macro arm(size) %}(SELECT * FROM {{ round.everyone or unmatched }} AS arm WHERE {{ size }} > 0 AND {{ complete }}){% endmacro %}
{% if round.is_exact %}
{# On every covariate, each pattern is a group. #}
SELECT * FROM {{ unmatched }} AS pool WHERE n_treated > 0 AND n_control > 0 AND {{ complete }}
{%- else %}
{% set first %}
SELECT * FROM {{ unmatched }} AS pool
WHERE {{ many }} > 0 AND {{ engine.shares_key(masks, arm(few)) }}
{%- endset %}
{% set is_apart = apart or round.everyone %}
{% if is_apart %}
{{ first }}
{% else %}
WITH found AS {{ engine.materialized }}(
{{ first }}
)
SELECT * FROM found
{% endif %}
UNION ALL
SELECT * FROM {{ unmatched }} AS pool
WHERE {{ many }} = 0 AND {{ engine.shares_key(masks, arm(many) if is_apart else "found"|name) }}
{%- endif %}
{%- endmacro %}

{# The two patterns of each pair, with the units that it brings; only those not yet `matched`. #}
{% macro ends(pairs, book, matched=none) %}
{% set both %}
SELECT ordinal, {% for word in book.words %}t{{ word }} AS k{{ word }}, {% endfor %}n_treated, 0 AS n_control FROM {{ pairs }}
UNION ALL
SELECT ordinal, {% for word in book.words %}c{{ word }}, {% endfor %}0, n_control FROM {{ pairs }}
{%- endset %}
{% if matched %}{{ unmatched("(%s)"|safe % both, "k"|safe, book, matched, 0) }}{% else %}{{ both }}{% endif %}
{%- endmacro %}

{# The rows whose pattern, in the columns <end>0, <end>1, ..., was not matched after a round.
   At `most` so many were. #}
{% macro unmatched(rows, end, book, matched, since, most=none) %}
{% set recent %}(SELECT {{ engine.hint_size(most) }} * FROM {{ matched }} WHERE iteration > {{ since }}){% endset %}
{% set same %}{% for word in book.words %}other.k{{ word }} = pool.{{ end }}{{ word }}{% if not loop.last %} AND {% endif %}{% endfor %}{% endset %}
SELECT * FROM {{ rows }} AS pool
{{ engine.without(recent, same) }}
{%- endmacro %}

{% macro arm_sizes() -%}
CAST(coalesce(sum(n_treated), 0) AS bigint) AS n_treated,
    CAST(coalesce(sum(n_control), 0) AS bigint) AS n_control
{%- endmacro %}
