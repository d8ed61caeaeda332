{# The first lines of a CSV file that are not empty, and break a pattern. #}
SELECT line
FROM read_csv(
    {{ path|text }}, auto_detect = false, hive_partitioning = false, header = {{ has_header }},
    delim = {{ "\x1f"|text }}, quote = '', escape = '', comment = '', force_not_null = ['line'], columns = {line: 'text'}
)
WHERE line <> '' AND NOT regexp_full_match(line, {{ pattern|text }})
LIMIT 200
