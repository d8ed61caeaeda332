{# Can the integer ids number the units themselves? #}
SELECT min(unit_id) >= 0 AND max(unit_id) < 4294967296 AS fit FROM {{ units.table }}
