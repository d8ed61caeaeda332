{# One narrow row for each unit: its fold, its features packed into keys, and its gains. #}
{% import "macros/rules.sql" as rules %}
SELECT
{% for word in book.words %}
{% for c in book if c.word == word %}
    {%+ if not loop.first %}    + {% endif %}(CAST({{ rules.code(features[c.ordinal]) }} AS bigint) << {{ c.shift }}){% if loop.last %} AS k{{ word }},{% endif +%}
{% endfor %}
{% endfor %}
{% for action in range(1, task.actions|length) %}
    {{ rules.gain(action, task.scale) }} AS gain{{ action }},
{% endfor %}
    CAST(fold AS integer) AS fold
FROM {{ task.units }} AS units
