{# Would reading a column as numbers merge codes that differ, such as 250.1 and 250.10? #}
{% import "files/macros.sql" as files %}
WITH codes AS (
    SELECT text, {{ files.number("text"|name, meaning.decimal) }} AS value
    FROM (SELECT DISTINCT {{ files.tidy(files.cell(index)) }} AS text FROM {{ cells }} AS cells)
)
SELECT count(value) > count(DISTINCT value) AS would_merge FROM codes
