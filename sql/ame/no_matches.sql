{# The record of matches, empty: a row for each pattern and each round that groups it. #}
SELECT {% for word in book.words %}CAST(0 AS bigint) AS k{{ word }}, {% endfor +%}
    0 AS n_treated, 0 AS n_control, TRUE AS is_new, 0 AS iteration
LIMIT 0
