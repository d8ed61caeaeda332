{# A regular CSV file as text columns c0, c1, ... Nothing is guessed, and a ragged row is an error.
   Were NULL the empty string, DuckDB would pass over empty fields beyond the last column. #}
read_csv(
    {{ path|text }}, auto_detect = false, hive_partitioning = false, header = {{ has_header }},
    delim = {{ separator|text }}, quote = '"', escape = '"', comment = '', nullstr = '\N',
    columns = { {% for index in range(width) %}c{{ index }}: 'text'{% if not loop.last %}, {% endif %}{% endfor %} }
)
