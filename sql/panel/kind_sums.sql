{# The numbers of kinds.sql. #}
SELECT kind, n_units
{%- for at in outcomes %}
{%- for t in range(panel.calendar.size) %}, y{{ at }}_{{ t }}{% endfor %}
{%- for s, t in pairs %}, yy{{ at }}_{{ s }}_{{ t }}{% endfor %}
{%- endfor +%}
FROM {{ kinds }}
ORDER BY kind
