{# A synthetic table with a known effect. Every value is a seeded hash of the id. #}
{% import "macros/values.sql" as values %}
{% set id = "id"|name %}
WITH hashes AS (
    SELECT id,
{% for stream in range((s.covariates - 1) // digits + 1) %}
        {{ values.mix(id, salts[3 + stream]) }} AS h{{ stream }},
{% endfor %}
        {{ values.uniform(id, salts[0]) }} AS chance,
        sqrt(-2 * ln({{ values.uniform(id, salts[1]) }})) * cos(2 * pi() * {{ values.uniform(id, salts[2]) }}) AS noise
    FROM {{ engine.numbers(s.rows) }}
    {{ engine.evaluate_once() }}
),
covariates AS (
    SELECT id, chance, noise
{%- for j in range(s.covariates) %},
        CAST(((h{{ j // digits }} * {{ s.levels ** (j % digits + 1) }}) >> 32) % {{ s.levels }} AS integer) AS x{{ j + 1 }}
{%- endfor +%}
    FROM hashes
),
assigned AS (
    SELECT *, CASE WHEN chance < {{ 0.2 }} + {{ 0.2 / (s.levels - 1) }} * (x1 + x2) THEN 1 ELSE 0 END AS treated
    FROM covariates
)
SELECT id, {% for j in range(s.covariates) %}x{{ j + 1 }}, {% endfor %}treated,
    floor(1000000 * (
{% for j in range([8, [2, s.covariates // 2]|max]|min) %}
        {{ 10 * 0.7 ** j }} * x{{ j + 1 }} +
{% endfor %}
        {{ s.effect }} * treated + {{ s.noise }} * noise
    ) + {{ 0.5 }}) / 1000000 AS outcome
FROM assigned
