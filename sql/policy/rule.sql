{# A rule, as an expression of the user's own columns. #}
{% import "macros/rules.sql" as rules %}
{% if rule is integer %}
{# In GROUP BY or ORDER BY, a bare number would name a column. #}
CASE WHEN TRUE THEN {{ rules.literal(actions[rule]) }} END
{% else %}
{{ rules.action(rule, columns, actions) }}
{% endif %}
