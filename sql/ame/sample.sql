{# The patterns of the cells that hash lowest on the anchors, or without anchors, all patterns.
   The last cell may be cut short. #}
{% import "macros/keys.sql" as keys %}
{% if masks %}
SELECT * FROM (
    SELECT {{ keys.words(book) }}, n_treated, n_control, (0
{%- for mask in masks %}{% if mask %}

        + ((k{{ loop.index0 }} & {{ mask }}) % {{ prime }} + 1) * {{ factors[loop.index0] }} % {{ prime }}
{%- endif %}{% endfor %}) % {{ prime }} AS cell
    FROM {{ patterns }}
    {{ engine.evaluate_once() }}
) AS hashed
WHERE cell < {{ below }}
ORDER BY cell
LIMIT {{ most }}
{% else %}
SELECT {{ keys.words(book) }}, n_treated, n_control FROM {{ patterns }}
{% endif %}
