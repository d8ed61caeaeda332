{# Each group's sizes, difference of means and spread of outcomes. The groups must not overlap. #}
{% set y %}(outcome - {{ outcome.origin }}){% endset %}
SELECT group_id,
    count(CASE WHEN treated THEN 1 END) AS n_treated,
    count(CASE WHEN NOT treated THEN 1 END) AS n_control,
{% if outcome.type == "binary" %}
    count(CASE WHEN outcome = 1 THEN 1 END) AS events,
    count(CASE WHEN outcome = 1 AND treated THEN 1 END) AS treated_events,
{% endif %}
    avg(CASE WHEN treated THEN {{ y }} END) - avg(CASE WHEN NOT treated THEN {{ y }} END) AS difference,
    var_samp({{ y }}) AS spread,
    min(outcome) < max(outcome) AS varies
FROM {{ units }}
WHERE group_id IS NOT NULL
GROUP BY group_id
