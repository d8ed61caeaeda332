{# Every value of each categorical column, with its number of rows. A wide source is read in
   batches of columns, since a scan for each column would cost the square of its width. #}
{% import "macros/values.sql" as values %}
{% set is_wide = categories|length > 40 %}
{% for batch in categories|batch(25 if is_wide else 40) %}
{% set first = loop.index0 * 25 %}
(
{% if is_wide %}
WITH batch AS MATERIALIZED (
    SELECT {% for category in batch %}{{ category.column.ref }}{% if not loop.last %}, {% endif %}{% endfor +%}
    FROM {{ rows }} AS source
)
{% endif %}
{% for category in batch %}
SELECT {{ first + loop.index0 }} AS place, {{ values.as_text("value"|name) }} AS text, n_rows
FROM (
    SELECT {{ values.category(category) }} AS value, count(*) AS n_rows
    FROM {% if is_wide %}batch{% else %}{{ rows }}{% endif %} AS source
    GROUP BY 1
) AS counted
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
)
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
