{# Each unit, with the moment of its adoption, and what is amiss in its rows. #}
{% import "panel/macros.sql" as read %}
SELECT unit_id, min(adoption) AS adoption, min(period) AS first_period,
{% if columns.cluster %}
    min(cluster_key) AS cluster_key, count(cluster_key) = 0 OR {{ read.varies("cluster_key"|name) }} AS lacks_cluster,
{% endif %}
{# Adding up a bit for each period is far quicker than counting distinct ones. #}
{% if size <= 40 %}
    sum(CAST(1 AS bigint) << CAST(period AS integer)) <> bit_or(CAST(1 AS bigint) << CAST(period AS integer)) AS is_repeated,
{% else %}
    count(DISTINCT period) < count(*) AS is_repeated,
{% endif %}
    {{ read.varies("adoption"|name) }} AS adoption_varies
FROM (
    SELECT {{ read.key(columns.id) }} AS unit_id, {{ read.moment(columns.adopted) }} AS adoption,
{% if columns.cluster %}
        {{ read.key(columns.cluster) }} AS cluster_key,
{% endif %}
{% if events %}
        CAST(0 AS bigint) AS period
    FROM {{ rows }} AS source
{% else %}
        period
    FROM {{ rows }} AS source
    JOIN {{ periods }} AS periods ON moment = {{ read.moment(columns.time) }}
{% endif %}
) AS dated
GROUP BY unit_id
