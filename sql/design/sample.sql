{# A sample of the matched rows. It is drawn by the low bits of `draw`, since the holdout was drawn
   by the high ones. #}
{% import "macros/keys.sql" as keys %}
SELECT draw, subgroup, treated, y, comparison_weight, {{ keys.coded(book) }}
FROM {{ rows }}
WHERE group_id IS NOT NULL AND (draw & {{ lots - 1 }}) < CASE treated WHEN 1 THEN {{ drawn[1] }} ELSE {{ drawn[0] }} END
