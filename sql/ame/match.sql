{# The patterns that a round groups. For those that are new, this is their main group. #}
{% from "macros/rounds.sql" import grouped %}
{% if current %}
WITH up_to_date AS MATERIALIZED (
{{ current }}
)
{% endif %}
SELECT *, {{ iteration }} AS iteration
FROM (
{{ grouped(dict(round, patterns="up_to_date"|name) if current else round) }}
) AS grouped
