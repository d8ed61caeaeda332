{# The table `codes`: the units' packed covariates and clusters, so that later analyses need no source. #}
{% import "macros/keys.sql" as keys %}
SELECT unit_id, {{ keys.coded(book) }}{% if cluster %}, cluster_id{% endif +%}
FROM {{ members }}
WHERE in_pool AND is_main IS NOT FALSE
