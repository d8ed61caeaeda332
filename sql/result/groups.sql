{# The table `groups`. A group's key is spelled out as JSON, a chunk of covariates at a time. #}
{% macro value(chunk) %}((g{{ chunk.word }} >> {{ chunk.shift }}) & {{ chunk.mask }}){% endmacro %}
SELECT group_id,
    CAST(group_iteration AS bigint) AS iteration,
    n_treated,
    n_control,
{% for column in ("cate", "cate_variance") %}
    {%+ if not cates %}CAST(NULL AS {{ engine.double }}) AS {% endif %}{{ column|name }},
{% endfor %}
    {{ engine.item(sizes|array("bigint"), "group_iteration"|name) }} AS n_covariates,
    concat('{', substr(
{% for batch in chunks|batch(50) %}
        concat(
{% for chunk in batch %}
            {{ engine.text_at(value(chunk), chunk.json_members()) }}{% if not loop.last %},{% endif +%}
{% endfor %}
        ) ||
{% endfor %}
        {%+ if matching.labels %}', ' || labels.value{% else %}''{% endif %}, 3), '}') AS covariates
FROM {{ groups }} AS groups
{% if cates %}
JOIN (SELECT group_id, cate, cate_variance FROM {{ cates }}) AS cates USING (group_id)
{% endif %}
{% if matching.labels %}
JOIN (
{{ matching.labels }}
) AS labels ON labels.number = g{{ matching.key[-1] }}
{% endif %}
