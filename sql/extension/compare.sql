{# Each row of the source as it is now, and how it differs from the stored match. A unit
   `is_changed` if it is no longer what was matched, and `is_updated` if any other value differs. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% import "macros/values.sql" as values %}
{% macro raw_differs() %}{% for then, now in fields if now.bins %} OR r{{ now.ordinal }} IS DISTINCT FROM old_r{{ then.ordinal }}{% endfor %}{% endmacro %}
{% set is_usable = unit.usable(units) %}
SELECT units.*,
    old_status IS NOT NULL AS was_known,
    coalesce(old_status = 'matched', FALSE) AS was_matched,
    {{ is_usable }} AND old_status IS DISTINCT FROM 'holdout' AS can_match,
    CASE
        WHEN old_status IS NULL OR old_status = 'holdout' THEN FALSE
        WHEN old_status = 'missing' THEN {{ is_usable }}
        ELSE NOT {{ is_usable }} OR treated <> old_treated
{% if is_recoded %}
{% for batch in fields|batch(30) %}
            OR (FALSE
{% for then, now in batch %}
                OR {{ keys.lookup(old_codes[now.name], keys.field(now), "bigint") }} <> ((old_k{{ then.word }} >> {{ then.shift }}) & {{ then.mask }})
{% endfor %}
            )
{% endfor %}
{% for covariate, code in constants %}
            OR {{ keys.field(covariate) }} <> {{ code }}
{% endfor %}
{% else %}
{% for word in book.words %}
            OR k{{ word }} <> old_k{{ word }}
{% endfor %}
{% endif %}
{% if has_distance %}
            {{ raw_differs() }}{% if has_own_score %} OR score IS DISTINCT FROM old_score{% endif +%}
{% endif %}
    END AS is_changed,
    old_status IS NOT NULL AND (
        treated IS DISTINCT FROM old_treated
{% if units.outcome and units.outcome.classes %}
        OR {{ engine.text_at("CAST(y AS integer)"|safe, units.outcome.classes) }} IS DISTINCT FROM CAST(old_outcome AS {{ engine.text }})
{% elif units.outcome %}
        OR y IS DISTINCT FROM old_outcome
{% endif %}
{% if units.columns.sample_weight %}
        OR sample_weight IS DISTINCT FROM old_weight
{% endif %}
{% for _ in further %}
        OR y{{ loop.index }} IS DISTINCT FROM old_y{{ loop.index }}
{% endfor %}
{% for _ in kept %}
        OR {{ values.as_text(("kept" ~ loop.index0)|name) }} IS DISTINCT FROM {{ values.as_text(("old_kept" ~ loop.index0)|name) }}
{% endfor %}
        OR (old_k0 IS NOT NULL AND (FALSE{{ raw_differs() }}{% if units.columns.cluster %} OR cluster_id <> old_cluster{% endif %}))
    ) AS is_updated
FROM (
{{ rows }}
) AS units
LEFT JOIN (
    SELECT unit_id, stored.status AS old_status, CAST(stored.treated AS integer) AS old_treated,
        stored.outcome AS old_outcome, stored.score AS old_score
{%- if units.columns.cluster %}, codes.cluster_id AS old_cluster{% endif %}
{%- if units.columns.sample_weight %}, stored.sample_weight AS old_weight{% endif %}
{%- for column in further %}, stored.{{ column|name }} AS old_y{{ loop.index }}{% endfor %}
{%- for column in kept %}, stored.{{ column|name }} AS old_kept{{ loop.index0 }}{% endfor %}
{%- for word in book.words %}, codes.k{{ word }} AS old_k{{ word }}{% endfor %}
{%- for c in book.binned %}, codes.r{{ c.ordinal }} AS old_r{{ c.ordinal }}{% endfor +%}
    FROM {{ tables.units }} AS stored
    LEFT JOIN {{ tables.codes }} AS codes USING (unit_id)
) AS earlier USING (unit_id)
