{# What DuckDB spells in its own way. #}

{# Expressions #}

{% macro xor(a, b) %}xor({{ a }}, {{ b }}){% endmacro %}

{# The first 60 bits of a text's md5. #}
{% macro md5_bits(text) %}CAST('0x' || substr(md5({{ text }}), 1, 15) AS bigint){% endmacro %}

{# The whole part of any number, modulo 2^62. #}
{% macro whole(x) %}CAST(CAST(floor({{ x }}) AS hugeint) % 4611686018427387904 AS bigint){% endmacro %}

{# The place of a text among many, from 1; NULL if absent. #}
{% macro place_among(x, texts) -%}
(CAST(enum_code(TRY_CAST({{ x }} AS ENUM(
{%- for each in texts %}{{ each|text }}{% if not loop.last %}, {% endif %}{% endfor -%}
))) AS bigint) + 1)
{%- endmacro %}

{# The text at a place, from 0. #}
{% macro text_at(place, texts) %}({{ texts|array("text") }})[{{ place }} + 1]{% endmacro %}

{# Session #}

{% macro begin() %}BEGIN{% endmacro %}
{% macro commit() %}COMMIT{% endmacro %}
{% macro rollback() %}ROLLBACK{% endmacro %}
{% macro abort() %}SELECT error('The result was only partly written.'){% endmacro %}
{% macro transaction_id() %}SELECT txid_current() AS id{% endmacro %}
{% macro hide_progress_bar() %}SET enable_progress_bar = false{% endmacro %}
{% macro setting(setting) %}SELECT CAST(current_setting({{ setting|text }}) AS text) AS value{% endmacro %}
{% macro set(setting, value) %}SET {{ setting }} = {{ value|text }}{% endmacro %}
{% macro reset(setting) %}RESET {{ setting }}{% endmacro %}

{# Is this the only connection to its database? #}
{% macro is_private() %}SELECT count = 1 AS is_private FROM duckdb_connection_count(){% endmacro %}

{# Is it empty too? #}
{% macro is_unused() %}
SELECT is_private AND NOT EXISTS (FROM duckdb_tables() WHERE NOT temporary)
    AND NOT EXISTS (FROM duckdb_views() WHERE NOT temporary AND NOT internal) AS is_unused
FROM ({{ is_private() }})
{% endmacro %}

{# For an in-memory database that has no other file attached. #}
{% macro attach(path) %}
ATTACH {{ path|text }} (TYPE duckdb, READ_ONLY);
SELECT database_name AS catalog FROM duckdb_databases() WHERE path IS NOT NULL
{% endmacro %}
{% macro use(catalog) %}USE {{ catalog }}.main{% endmacro %}
{% macro detach(catalog) %}USE memory.main; DETACH {{ catalog }}{% endmacro %}

{# Catalog #}

{# One qualifier may name a schema or an attached database. #}
{% macro under(schema) %}
{% if schema|length == 2 %}
lower(database_name) = lower({{ schema[0]|text }}) AND lower(schema_name) = lower({{ schema[1]|text }})
{% elif schema %}
(database_name = current_database() AND lower(schema_name) = lower({{ schema[0]|text }})
    OR lower(database_name) = lower({{ schema[0]|text }}) AND schema_name = 'main')
{% else %}
database_name = current_database() AND schema_name = current_schema()
{% endif %}
{% endmacro %}

{% macro find(name) %}
WITH relations AS (
    SELECT database_name, schema_name, table_name, comment, sql, TRUE AS is_table FROM duckdb_tables()
    UNION ALL
    SELECT database_name, schema_name, view_name, comment, sql, FALSE FROM duckdb_views()
),
primary_keys AS (
    SELECT database_name, schema_name, table_name, constraint_column_names[1] AS primary_key
    FROM duckdb_constraints()
    WHERE constraint_type = 'PRIMARY KEY' AND len(constraint_column_names) = 1
)
SELECT database_name AS catalog, schema_name AS schema, table_name AS name,
    current_database() AS current, is_table, comment, primary_key, sql AS definition
FROM relations
LEFT JOIN primary_keys USING (database_name, schema_name, table_name)
WHERE lower(table_name) = lower({{ name.name|text }})
    AND ({{ under(name.schema) }}
        {%- if not name.schema %} OR in_search_path(database_name, schema_name)
        {%- elif name.schema|map("lower")|list == ["main"] %} OR database_name = 'temp'{% endif %})
ORDER BY database_name = 'temp' DESC, schema_name = current_schema() DESC
{% endmacro %}

{# The user's macros, each with its body as a query. #}
{% macro macros() %}
SELECT lower(function_name) AS name, parameters,
    if(function_type = 'macro', 'SELECT ', '') || macro_definition AS query
FROM duckdb_functions()
WHERE NOT internal AND macro_definition IS NOT NULL
{% endmacro %}

{% macro parse(query) %}
SELECT json_serialize_sql({{ query|text }}, skip_null := true, skip_empty := true) AS tree
{% endmacro %}

{% macro table_names() %}
SELECT table_schema AS schema, table_name AS name FROM information_schema.tables
{% endmacro %}

{% macro find_schema(schema) %}
SELECT database_name AS catalog, schema_name AS schema, current_database() AS current,
    readonly AS is_read_only
FROM duckdb_schemas()
JOIN duckdb_databases() USING (database_name)
WHERE {{ under(schema) }}
{% endmacro %}

{# Views are bound by name when read, so they survive this. #}
{% macro replace(name, select, is_view) %}
CREATE OR REPLACE {% if is_view %}VIEW{% else %}TABLE{% endif %} {{ name }} AS
{{ select }}
{% endmacro %}

{# Files #}

{% macro types(select) %}
SELECT column_name AS name, column_type AS type FROM (DESCRIBE {{ select }})
{% endmacro %}

{% macro write_csv(select, path) %}
COPY ({{ select }}) TO {{ path|text }} (FORMAT csv, HEADER false, FORCE_QUOTE *)
{% endmacro %}

{# The rows that another engine copied out as CSV. `types` maps each column to its type. #}
{% macro read_copy(path, types) %}
SELECT * FROM read_csv({{ path|text }}, auto_detect = false, header = false, delim = ',', quote = '"',
    escape = '"', new_line = '\n', allow_quoted_nulls = false, parallel = false,
    hive_partitioning = false, max_line_size = 16000000, buffer_size = 16000000, columns = {
{%- for name, type in types.items() %}{{ name|text }}: {{ type|text }}{% if not loop.last %}, {% endif %}{% endfor -%}
})
{% endmacro %}

{# The format follows the file's suffix. #}
{% macro write_file(select, path) %}COPY ({{ select }}) TO {{ path|text }}{% endmacro %}

{# Rows #}

{# A scan skips the blocks that lack the value. #}
{% macro cluster_by(key) %}ORDER BY {{ key }}{% endmacro %}
