{# Every pair of a treated pattern (t0, t1, ...) and a control pattern (c0, c1, ...) that agree on
   the covariates that are kept. The smaller arm comes second, to go in the hash table. #}
{% import "macros/keys.sql" as keys %}
{% macro arm(name) %}
(SELECT * FROM {{ patterns }} WHERE n_{{ name }} > 0 AND {{ keys.has_values(kept.needed) }}) AS {{ name }}
{%- endmacro %}
{% set few, many = ("treated"|safe, "control"|safe)[::1 if fewer_treated else -1] %}
SELECT {% for word in kept.words %}treated.k{{ word }} AS t{{ word }}, control.k{{ word }} AS c{{ word }}, {% endfor +%}
    treated.n_treated, control.n_control
FROM {{ arm(many) }}
JOIN {{ arm(few) }} ON
{% for mask in kept.masks %}
{% if mask %}
    (treated.k{{ loop.index0 }} & {{ mask }}) = (control.k{{ loop.index0 }} & {{ mask }}) AND
{% endif %}
{% endfor %}
    TRUE
