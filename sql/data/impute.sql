{# The units, with one covariate's gaps drawn from a multinomial model. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
{% import "macros/values.sql" as values %}
{% set has_gap %}({{ keys.field(covariate) }} = 0 AND {{ unit.usable(units) }}){% endset %}
{% set n_targets = (responses[0]|length - 1) // 2 %}
{% macro total(upto) %}{% for level in range(upto) %}odds{{ level }}{% if not loop.last %} + {% endif %}{% endfor %}{% endmacro %}
WITH odds AS {{ engine.materialized }}(
    SELECT *,
{% for score in scores %}
{% set by = responses[loop.index0] %}
        exp(greatest(-300, least(300, {{ keys.predict(score) }} + treated * {{ by[0] }}
{% for index in range(n_targets) %}
            + {{ unit.target(units.outcome, index) }}
                * CASE treated WHEN 0 THEN {{ by[1 + index] }} ELSE {{ by[1 + n_targets + index] }} END
{% endfor %}
        ))) AS odds{{ loop.index0 }},
{% endfor %}
        {{ values.uniform("draw"|name, salt) }} AS chance
    FROM {{ units.table }}
    WHERE {{ has_gap }}
),
drawn AS (
    SELECT *, CASE
{% for code in codes %}
        WHEN chance * ({{ total(codes|length) }}) <= {{ total(loop.index) }} THEN {{ loop.index }}
{% endfor %}
    END AS choice
    FROM odds
)
SELECT unit_id, draw, treated, {{ unit.responses(units) }},
{% for word in units.book.words %}
    k{{ word }}{% if word == covariate.word %} + ({{ engine.item(codes|array("bigint"), "choice"|name) }} << {{ covariate.shift }}){% endif %} AS k{{ word }},
{% endfor %}
{% for c in units.book.binned %}
    {%+ if c == covariate %}{{ engine.item(raw_means|array("double precision"), "choice"|name) }} AS {% endif %}r{{ c.ordinal }},
{% endfor %}
{% for column in units.columns.keep %}
    kept{{ loop.index0 }},
{% endfor %}
    lacks_outcome
FROM drawn
UNION ALL
SELECT * FROM {{ units.table }} WHERE NOT {{ has_gap }}
