{# The groups after `last`, and each arm's matched units among the new rows and in all. #}
SELECT count(DISTINCT CASE WHEN group_id > {{ last }} THEN group_id END) AS n_new_groups
{%- for arm in (0, 1) %},
    count(CASE WHEN treated = {{ arm }} AND is_main AND NOT was_known THEN 1 END) AS new{{ arm }},
    count(CASE WHEN treated = {{ arm }} AND is_main THEN 1 END) AS pool{{ arm }}
{%- endfor +%}
FROM {{ members }}
WHERE group_id IS NOT NULL
