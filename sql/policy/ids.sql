{# A source's ids alone. #}
SELECT {{ id.ref }} AS unit_id FROM {{ rows }} AS source
