{# A rule, as an expression of the user's own columns. #}
{% import "macros/rules.sql" as rules %}
{{ rules.action(rule, columns, actions) }}
