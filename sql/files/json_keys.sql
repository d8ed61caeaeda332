{# Each list of keys that some object has, the fullest first. #}
SELECT keys
FROM (SELECT DISTINCT json_keys(json) AS keys FROM {{ objects }})
WHERE len(keys) > 0
ORDER BY len(keys) DESC, keys
