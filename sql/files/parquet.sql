{# Parquet files as one relation. Folders named key=value add columns if `is_partitioned`. #}
read_parquet({{ paths|array("text") }}, union_by_name = true, hive_partitioning = {{ is_partitioned }})
