{# Parquet files as one relation. #}
read_parquet({{ paths|array("text") }}, union_by_name = true)
