{# The rows that are not blank. #}
{% import "files/macros.sql" as files %}
(SELECT * FROM {{ cells }} AS cells
WHERE CASE {% for index in range(width) %}WHEN {{ files.is_filled(files.cell(index)) }} THEN TRUE {% endfor %}END)
