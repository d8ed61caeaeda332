{# The members of one segment's groups. #}
SELECT * FROM {{ members }} WHERE segment{{ at }} = {{ code }}
