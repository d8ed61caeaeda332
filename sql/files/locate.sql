{# The last row that holds a text, whether it ends the table, and whether it holds nothing else. #}
{% import "files/macros.sql" as files %}
WITH numbered AS (
    SELECT *, row_number() OVER () AS n, {{ files.tidy(files.cell(index)) }} = {{ text|text }} AS is_hit
    FROM {{ cells }} AS cells
)
SELECT max(n) FILTER (WHERE is_hit) AS row_number,
    max(n) FILTER (WHERE is_hit) = max(n) AS is_last,
    bool_or(CASE WHEN is_hit THEN NOT (FALSE
{% for other in range(width) if other != index %}
        OR {{ files.is_filled(files.cell(other)) }}
{% endfor %}
    ) END) AS is_alone
FROM numbered
