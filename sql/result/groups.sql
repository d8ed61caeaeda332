{# The table `groups`. A group's key is spelled out as JSON, a chunk of covariates at a time. #}
{% macro value(chunk) %}((g{{ chunk.word }} >> {{ chunk.shift }}) & {{ chunk.mask }}){% endmacro %}
SELECT group_id,
    CAST(group_iteration AS bigint) AS iteration,
    n_treated,
    n_control,
    cate,
    cate_variance,
    ({{ sizes|array("bigint") }})[group_iteration] AS n_covariates,
    concat('{', substr(
{% for batch in book.chunks|batch(50) %}
        concat(
{% for chunk in batch %}
            {{ engine.text_at(value(chunk), chunk.json_members()) }}{% if not loop.last %},{% endif +%}
{% endfor %}
        ){% if not loop.last %} ||{% endif +%}
{% endfor %}
    , 3), '}') AS covariates
FROM {{ groups }}
