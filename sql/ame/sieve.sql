{# The patterns that have a match with a whole block of covariates left out. #}
{% from "macros/rounds.sql" import grouped %}
{{ grouped(round) }}
