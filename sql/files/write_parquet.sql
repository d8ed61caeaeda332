{# A query as a Parquet file, in small groups of rows that a reader can skip. #}
COPY ({{ select }}) TO {{ path|text }} (FORMAT parquet, ROW_GROUP_SIZE 16384)
