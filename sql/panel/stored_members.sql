{# The members of each cohort's groups, under the labels of the periods. #}
SELECT group_id, {{ engine.text_at("cohort"|name, labels) }} AS cohort,
    {%+ if originals %}originals{% else %}members{% endif %}.unit_id, treated = 1 AS treated, weight
FROM {{ members }} AS members
{% if originals %}
JOIN (
{{ originals }}
) AS originals ON stand_in = members.unit_id
{% endif %}
