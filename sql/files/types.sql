{# Each column's type. Types of one family combine without changing a value; NULL fits any. #}
SELECT column_name AS name, column_type AS type,
    CASE
        WHEN column_type = '"NULL"' THEN NULL
        WHEN regexp_full_match(column_type, '\w*INT(EGER)?|DOUBLE|DECIMAL\(.*\)') THEN 'number'
        WHEN regexp_full_match(column_type, 'DATE|TIMESTAMP(_\w+)?') THEN 'time'
        ELSE column_type
    END AS family
FROM (DESCRIBE SELECT * FROM {{ relation }})
