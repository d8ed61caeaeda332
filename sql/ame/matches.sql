{# A record of matches, empty: a row for a pattern and a round that groups it. #}
SELECT {% for word in book.words %}CAST(0 AS bigint) AS k{{ word }}, {% endfor +%}
    0 AS n_treated, 0 AS n_control, 0 AS iteration
LIMIT 0
