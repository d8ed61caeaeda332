{# One row for each row of the source: its arm from 0, its outcome, and the columns to carry.
   `row_index` stands for the id in Python. #}
{% import "macros/values.sql" as values %}
{% import "data/responses.sql" as read %}
SELECT {{ columns.id.ref }} AS unit_id,
    row_number() OVER () - 1 AS row_index,
    {{ values.draw(columns.id, salt) }} AS draw,
{% if columns.cluster %}
{% set cluster %}coalesce({{ values.draw(columns.cluster, salt) }}, {{ values.draw(columns.id, salt[::-1]) }}){% endset %}
    {{ cluster }} AS cluster_id,
    CAST({{ cluster }} % {{ folds }} AS integer) AS fold,
{% else %}
    CAST({{ values.draw(columns.id, salt) }} % {{ folds }} AS integer) AS fold,
{% endif %}
    {{ read.arm(columns, responses) }} AS arm,
    {{ read.y(columns, responses) }} AS y,
{% for column in columns.carried %}
    {{ column.ref }},
{% endfor %}
{% for column in columns.propensity %}
{% if loop.length == 1 %}
    1 - {{ values.number(column) }} AS e0,
    {{ values.number(column) }} AS e1,
{% else %}
    {{ values.number(column) }} AS e{{ loop.index0 }},
{% endif %}
{% endfor %}
{% for column in columns.predictions %}
    {{ values.number(column) }} AS mu{{ loop.index0 }},
{% endfor %}
    ({{ read.outcome(columns, responses) }}) IS NULL AS lacks_outcome
FROM {{ rows }} AS source
