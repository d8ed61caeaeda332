{# A file's text cells, then the values that its key=value folders give to every row. #}
(SELECT *{% for value in values %}, {{ value|text }} AS c{{ width + loop.index0 }}{% endfor +%}
FROM {{ cells }} AS cells)
