{# Each given set's own label, as a member of a JSON object. #}
SELECT number, {{ name|text }} || ': ' || CAST(to_json(label) AS {{ engine.text }}) AS value
FROM {{ members }}
GROUP BY number, label
