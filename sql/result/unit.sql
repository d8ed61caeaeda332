{# One unit, by id. #}
{% import "macros/values.sql" as values %}
SELECT group_id, cate FROM {{ units }} WHERE {{ values.is_id(id, kind) }}
