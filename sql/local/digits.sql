{# The most digits before and after the point, in a column of decimals' texts. #}
SELECT coalesce(max(length(ltrim(split_part({{ column }}, '.', 1), '-0'))), 0) AS whole,
    coalesce(max(length(split_part({{ column }}, '.', 2))), 0) AS scale,
    bool_or({{ column }} LIKE '%Infinity') AS has_infinity
FROM {{ table }}
