{# The scores' range in each arm and their SD in both, over the units that are not trimmed. #}
SELECT
{% for arm in (0, 1) %}
    count(CASE WHEN treated = {{ arm }} THEN 1 END) AS n{{ arm }},
    min(CASE WHEN treated = {{ arm }} THEN position END) AS low{{ arm }},
    max(CASE WHEN treated = {{ arm }} THEN position END) AS high{{ arm }},
{% endfor %}
{% if is_fitted %}
    sum(ln(greatest({{ 1e-15 }}, CASE treated WHEN 1 THEN score ELSE 1 - score END))) AS log_likelihood,
{% else %}
    NULL AS log_likelihood,
{% endif %}
    count(*) - count(position) AS n_unscored,
    stddev_samp(position) AS sd
FROM (
{{ scored }}
) AS scored
WHERE is_usable AND NOT is_trimmed
