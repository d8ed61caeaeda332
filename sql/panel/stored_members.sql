{# The members of each cohort's groups, under the labels of the periods. #}
SELECT group_id, {{ engine.text_at("cohort"|name, labels) }} AS cohort, unit_id, treated = 1 AS treated, weight
FROM {{ members }}
