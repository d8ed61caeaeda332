{# A sample of the matched rows. It is drawn by the low bits of `draw`, since the holdout was drawn
   by the high ones. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/units.sql" as unit %}
SELECT draw, {% if design.spec.cluster %}cluster_id, {% endif %}subgroup, treated, {{ unit.matched_weight(design.spec) }} AS matched, comparison_weight,
    {%+ for column in design.outcomes %}{{ column|name }}, {% endfor %}{{ keys.coded(design.spec.book) }}
FROM {{ design.rows }}
WHERE {{ unit.grouped(design.spec) }} AND (draw & {{ lots - 1 }}) < CASE treated WHEN 1 THEN {{ drawn[1] }} ELSE {{ drawn[0] }} END
