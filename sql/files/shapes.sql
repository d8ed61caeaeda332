{# What the cells of each column look like: a row for each shape that occurs in it. #}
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
WITH counted AS (
    SELECT place, raw, count(*) AS n_rows
    FROM (
        SELECT unnest(range({{ width }})) AS place,
            unnest([{% for place in range(width) %}c{{ place }}, {% endfor %}]) AS raw
        FROM {{ cells }} AS cells
    )
    GROUP BY place, raw
),
tidied AS (
    SELECT place, raw, n_rows,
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
        WHEN {{ like("[-+−(\\p{Sc}\\pZ]*\\p{Nd}[\\p{Nd}.,'’\\pZ]*[-%)\\p{Sc}]*") }} THEN 'amount'
        WHEN {{ like("(?i)(grand |sub)?(totals?|totale|totaal|sum|summe|gesamt|average|mean):?") }} THEN 'total'
        WHEN contains(text, chr(65533)) THEN 'undecoded'
        ELSE 'word'
    END AS shape
    FROM tidied
),
{# Labels that differ only in case, width or a final stop. #}
twins AS (
    SELECT place, min(spellings) AS twins
    FROM (
        SELECT place, list_sort(list(DISTINCT text)) AS spellings
        FROM shaped
        WHERE shape IN ('word', 'total', 'yes', 'no') AND place IN (NULL{% for place in covariates %}, {{ place }}{% endfor %})
        GROUP BY place, rtrim(lower(translate(text, {{ wide|text }}, {{ narrow|text }})), '.')
        HAVING min(text) <> max(text)
    )
    GROUP BY place
)
SELECT place, shape, sum(n_rows) AS rows, min(text) AS example,
    list(DISTINCT text) FILTER (WHERE shape = 'na') AS markers,
    coalesce(bool_or(text <> raw), FALSE) AS is_untidy,
    any_value(twins) AS twins
FROM shaped
LEFT JOIN twins USING (place)
GROUP BY place, shape
ORDER BY place, shape
