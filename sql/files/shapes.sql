{# What the cells of each column in `uses` look like: a row for each shape that occurs in it. #}
{% import "files/macros.sql" as files %}
{% set text = "text"|name %}
{% macro like(pattern) %}regexp_full_match(text, {{ pattern|text }}){% endmacro %}
{% set whole, lead, exponent = "[+-]?(0|[1-9]\\d*)", "[+-]?[1-9]\\d{0,2}", "([eE][+-]?\\d+)?" %}
{% set day = "\\d{4}[-/]\\d\\d?[-/]\\d\\d?" %}
{% set time = day ~ "[T ]\\d\\d?:\\d\\d(:\\d\\d(\\.\\d+)?)?" %}
{% set narrow = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789" %}
{% set wide = "ＡＢＣＤＥＦＧＨＩＪＫＬＭＮＯＰＱＲＳＴＵＶＷＸＹＺａｂｃｄｅｆｇｈｉｊｋｌｍｎｏｐｑｒｓｔｕｖｗｘｙｚ０１２３４５６７８９" %}
{# A number that can be read only with this decimal mark. #}
{% macro marked(mark, thousands) -%}
{{ like("(" ~ whole ~ mark ~ "\\d*|[+-]?" ~ mark ~ "\\d+)" ~ exponent ~ "|" ~ lead ~ "(" ~ thousands ~ "\\d{3})+(" ~ mark ~ "\\d*)?") }}
{%- endmacro %}
{% macro used_as() -%}
index IN (NULL{% for index, use in uses.items() %}{% if use in varargs %}, {{ index }}{% endif %}{% endfor %})
{%- endmacro %}
{% macro survives(x, type) %}{{ x }} = CAST(TRY_CAST({{ x }} AS {{ type|name }}) AS text){% endmacro %}
{% set written = files.written(text, is_workbook) %}
WITH counted AS (
    SELECT index, raw, count(*) AS n_rows
    FROM (
        SELECT unnest([{% for index in uses %}{{ index }}, {% endfor %}]) AS index,
            unnest([{% for index in uses %}c{{ index }}, {% endfor %}]) AS raw
        FROM {{ cells }} AS cells
    )
    GROUP BY index, raw
),
tidied AS (
    SELECT index, raw, n_rows,
        CASE WHEN regexp_full_match(raw, '[!-~]*') THEN raw ELSE {{ files.tidy("raw"|name) }} END AS text
    FROM counted
),
shaped AS (
    SELECT *, CASE
        WHEN text IS NULL OR text = '' THEN 'blank'
        WHEN {{ files.is_null(text, na_values) }} THEN 'null'
        WHEN {{ like(whole) }} THEN if(TRY_CAST(text AS bigint) IS NULL, 'long', 'integer')
        WHEN {{ like(lead ~ "\\.\\d{3}") }} THEN 'point_or_thousands'
        WHEN {{ marked("\\.", ",") }} AND NOT {{ like(lead ~ ",\\d{3}") }} THEN 'point'
        WHEN {{ like(lead ~ ",\\d{3}") }} THEN 'comma_or_thousands'
        WHEN {{ marked(",", "\\.") }} THEN 'comma'
        WHEN {{ like(whole ~ exponent ~ "|[+-]?(?i:inf|infinity)") }} THEN 'float'
        WHEN {{ like("[+-]?0\\d+([.,]\\d+)?") }} THEN 'code'
        WHEN {{ files.is_yes(text) }} THEN 'yes'
        WHEN {{ files.is_no(text) }} THEN 'no'
        WHEN lower(text) IN ('na', 'n/a', 'n.a.', '<na>', 'nan', 'nat', 'null') THEN 'na'
        WHEN text IN ('.', '-', '--', '?') THEN 'dash'
        WHEN {{ like(day) }} AND TRY_CAST(text AS date) IS NOT NULL THEN 'date'
        WHEN {{ like(time) }} AND TRY_CAST(text AS timestamp) IS NOT NULL THEN 'timestamp'
        WHEN {{ like(time ~ "(Z|[+-]\\d\\d(:?\\d\\d)?)") }} AND TRY_CAST(text AS timestamptz) IS NOT NULL THEN 'instant'
        WHEN {{ like("\\d\\d?[./-]\\d\\d?[./-]\\d{4}") }} THEN CASE
            WHEN {{ files.local_date(text, "month_first") }} IS NULL
                THEN if({{ files.local_date(text, "day_first") }} IS NULL, 'word', 'day_first')
            ELSE if({{ files.local_date(text, "day_first") }} IS NULL, 'month_first', 'day_or_month')
        END
        WHEN {{ like("\\d+(\\.\\d+){2,}") }} THEN 'version'
        WHEN {{ like("[-+−(\\p{Sc}\\pZ]*\\p{Nd}[\\p{Nd}.,'’\\pZ]*[-%)\\p{Sc}]*") }} THEN 'amount'
        WHEN {{ like("(?i)(grand |sub)?(totals?|totale|totaal|sum|summe|gesamt|average|mean):?") }} THEN 'total'
        WHEN contains(text, chr(65533)) THEN 'undecoded'
        ELSE 'word'
    END AS shape
    FROM tidied
),
{# How a cell that may be carried is written: as some type prints it, or in another way. #}
noted AS (
    SELECT *, CASE
        WHEN shape = 'blank' OR {{ files.is_listed(text, na_values) }} OR NOT {{ used_as("id", "keep", "unused") }} THEN NULL
        WHEN shape = 'integer' AND {{ survives(text, "bigint") }} THEN if(length(text) > 15, 'bigint', 'integer')
        WHEN {{ survives(written, "double") }} AND shape <> 'na' THEN if(ends_with(text, '.0'), 'whole_double', 'fraction')
        WHEN regexp_full_match(replace(text, ',', '.'), '-?([1-9](\.\d*[1-9])?e[-+]\d+|0\.0000\d*[1-9])') THEN 'scientific'
        WHEN shape IN ('yes', 'no') THEN text
        WHEN shape = 'date' AND {{ survives(text, "date") }} THEN shape
        WHEN shape = 'timestamp' AND {{ like("\\d{4}-\\d\\d-\\d\\d \\d\\d:\\d\\d:\\d\\d(\\.\\d{1,6})?") }} THEN shape
        ELSE 'other'
    END AS notation
    FROM shaped
),
{# Labels that differ only in case, width or a final stop. #}
variants AS (
    SELECT index, min(spellings) AS variants
    FROM (
        SELECT index, list_sort(list(DISTINCT text)) AS spellings
        FROM shaped
        WHERE shape IN ('word', 'total', 'yes', 'no') AND {{ used_as("covariate") }}
        GROUP BY index, rtrim(lower(translate(text, {{ wide|text }}, {{ narrow|text }})), '.')
        HAVING min(text) <> max(text)
    )
    GROUP BY index
)
SELECT index, shape, sum(n_rows) AS rows, count(*) AS "distinct", min({{ written }}) AS example,
    list(DISTINCT text) FILTER (WHERE shape = 'na') AS markers,
    list(DISTINCT notation) FILTER (WHERE notation IS NOT NULL) AS notations,
    coalesce(bool_or(text <> raw), FALSE) AS is_untidy,
    any_value(variants) AS variants
FROM noted
LEFT JOIN variants USING (index)
GROUP BY index, shape
ORDER BY index, shape
