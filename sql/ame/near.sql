{# The patterns that have a group on the last of some nested sets. No other has one on any of them. #}
{% import "macros/rounds.sql" as rounds %}
{{ rounds.grouped(round) }}
