{# The rows that are not blank. #}
{% import "files/macros.sql" as files %}
(SELECT * FROM {{ cells }} AS cells
WHERE CASE {% for place in range(width) %}WHEN {{ files.is_filled(files.cell(place)) }} THEN TRUE {% endfor %}END)
