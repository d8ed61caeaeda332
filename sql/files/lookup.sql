{# Each of `texts` with the value that it means. #}
{% import "files/macros.sql" as files %}
{% set x = files.tidy("written"|name) %}
SELECT written, CASE WHEN NOT {{ files.is_null(x, []) }} THEN {{ files.value(x, meaning) }} END AS meant
FROM ({{ texts }})
