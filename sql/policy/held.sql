{# The units as Python holds them: every feature is a double or a text. #}
{% import "macros/rules.sql" as rules %}
SELECT fold, {% if task.is_clustered %}cluster{% else %}0{% endif %} AS cluster
{%- for action in task.actions %}, r{{ loop.index0 }}{% endfor %}
{%- for column in columns %},
    {{ rules.found(column) }} AS {{ column.ref }}
{%- endfor +%}
FROM {{ task.units }} AS units
