{# How the source differs from the stored match, and each arm's units by their part in it. #}
SELECT count(CASE WHEN NOT was_known THEN 1 END) AS n_new,
    count(CASE WHEN is_changed THEN 1 END) AS n_changed,
    count(CASE WHEN is_updated AND NOT is_changed THEN 1 END) AS n_updated
{%- for arm in (0, 1) %},
{% if has_distance %}
    count(CASE WHEN treated = {{ arm }} AND is_trimmed THEN 1 END) AS trimmed{{ arm }},
{% endif %}
    count(CASE WHEN treated = {{ arm }} AND can_match THEN 1 END) AS pool{{ arm }},
    count(CASE WHEN treated = {{ arm }} AND can_match AND NOT was_known THEN 1 END) AS new{{ arm }}
{%- endfor +%}
FROM {{ compared }}
