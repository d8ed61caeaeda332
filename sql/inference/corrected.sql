{# The matched units, each with its outcome less the correction's prediction. A treated unit's
   effect is measured against the controls' model, and a control's against the treated's. So each
   group mixes the two as it counts its units in the estimand, and its mean difference is its CATE. #}
{% import "macros/keys.sql" as keys %}
{% set size %}({{ targets[1] }} * n_treated + {{ targets[0] }} * n_control){% endset %}
SELECT group_id, treated = 1 AS treated, y
{% if targets[1] %}
    - {{ keys.formula(formulas[0]) }} * (CAST(n_treated AS {{ engine.double }}) / {{ size }})
{% endif %}
{% if targets[0] %}
    - {{ keys.formula(formulas[1]) }} * (CAST(n_control AS {{ engine.double }}) / {{ size }})
{% endif %}
    AS outcome
FROM {{ design.members }} AS members
JOIN (SELECT group_id, n_treated, n_control FROM {{ design.groups }}) AS sizes USING (group_id)
