{# The patterns that a round groups. For those that are new, this is their main group. #}
{% from "macros/rounds.sql" import grouped %}
SELECT *, {{ iteration }} AS iteration
FROM (
{{ grouped(round) }}
) AS grouped
