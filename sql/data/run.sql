{# The rows whose `key` lies in a run of values. #}
SELECT * FROM {{ rows }} AS units WHERE {{ key }} >= {{ start }} AND {{ key }} < {{ stop }}
