{# A run of places. #}
SELECT * FROM {{ rows }} AS units WHERE place >= {{ start }} AND place < {{ stop }}
