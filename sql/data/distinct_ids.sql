{# Are the integer ids distinct and never NULL? Each run of 32 ids is a group, and each id a bit:
   the bits' sum equals their union only if none is there twice. #}
{% set bit %}CAST(1 AS bigint) << CAST(id & 31 AS integer){% endset %}
SELECT bool_and(run IS NOT NULL AND total = present) AS are_distinct
FROM (
    SELECT id >> 5 AS run, sum({{ bit }}) AS total, bit_or({{ bit }}) AS present
    FROM (SELECT CAST({{ column }} AS bigint) AS id FROM {{ rows }} AS units) AS ids
    GROUP BY 1
) AS runs
