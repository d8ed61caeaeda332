{# A query as a Parquet file, of which a reader can skip any `group_size` rows. #}
COPY ({{ select }}) TO {{ path|text }} (FORMAT parquet, ROW_GROUP_SIZE {{ group_size }})
