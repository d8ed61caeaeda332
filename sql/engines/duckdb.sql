{# What DuckDB spells in its own way. #}

{# Expressions #}

{% macro xor(a, b) %}xor({{ a }}, {{ b }}){% endmacro %}

{# The first 60 bits of a text's md5. #}
{% macro md5_bits(text) %}CAST('0x' || substr(md5({{ text }}), 1, 15) AS bigint){% endmacro %}

{# The whole part of any number, modulo 2^62. `floor` makes an integer a double, which loses the
   low bits. Stored fingerprints depend on that for 64-bit ids, and enough bits are left there. #}
{% macro whole(x) -%}
CASE WHEN typeof({{ x }}) LIKE '%HUGEINT' AND abs(floor({{ x }})) > {{ 2.0 ** 64 }} THEN CAST({{ x }} % 4611686018427387904 AS bigint)
    ELSE CAST(CAST(floor({{ x }}) AS hugeint) % 4611686018427387904 AS bigint) END
{%- endmacro %}

{# The place of a text among many, from 1; NULL if absent. #}
{% macro ordinal_among(x, texts) -%}
(CAST(enum_code(TRY_CAST({{ x }} AS ENUM(
{%- for each in texts %}{{ each|text }}{% if not loop.last %}, {% endif %}{% endfor -%}
))) AS bigint) + 1)
{%- endmacro %}

{# The text at a place, from 0. #}
{% macro text_at(ordinal, texts) %}({{ texts|array("text") }})[{{ ordinal }} + 1]{% endmacro %}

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

{# Of this connection alone. None goes back to the database's value. #}
{% macro set_session(values) %}
{% for name, value in values.items() %}
{% if value is none %}RESET SESSION {{ name|name }}{% else %}SET SESSION {{ name|name }} = {{ value|text }}{% endif %};
{% endfor %}
{% endmacro %}

{% macro settings(names) %}
SELECT
{% for each in names %}
    coalesce(CAST(current_setting({{ each|text }}) AS text), '') AS {{ each|name }},
{% endfor %}
{% endmacro %}

{% macro local_settings(names) %}
SELECT name FROM duckdb_settings() WHERE scope = 'LOCAL' AND list_contains({{ names|array("text") }}, name)
{% endmacro %}

{% macro guards() %}
SELECT current_setting('lock_configuration') AS is_locked,
    current_setting('autoinstall_known_extensions') AND current_setting('enable_external_access') AS can_download
{% endmacro %}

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

{# The relations that each of `names` may mean, the likeliest first. #}
{% macro find(names, schema) %}
WITH relations AS (
    SELECT database_name, schema_name, table_name, comment, TRUE AS is_table FROM duckdb_tables()
    UNION ALL
    SELECT database_name, schema_name, view_name, comment, FALSE FROM duckdb_views()
),
primary_keys AS (
    SELECT database_name, schema_name, table_name, constraint_column_names AS primary_key
    FROM duckdb_constraints()
    WHERE constraint_type = 'PRIMARY KEY'
)
SELECT asked, database_name AS catalog, schema_name AS schema, table_name AS name,
    current_database() AS current, is_table, comment, primary_key
FROM relations
JOIN unnest({{ names|array("text") }}) AS names (asked) ON lower(table_name) = lower(asked)
LEFT JOIN primary_keys USING (database_name, schema_name, table_name)
WHERE {{ under(schema) }}
    {%- if not schema %} OR in_search_path(database_name, schema_name)
    {%- elif schema|map("lower")|list == ["main"] %} OR database_name = 'temp'{% endif +%}
ORDER BY database_name = 'temp' DESC, schema_name = current_schema() DESC
{% endmacro %}

{# Parse trees. A definition may hold a password, so it never passes through a statement. #}
{% macro tree(query) %}json_serialize_sql({{ query }}, skip_null := true, skip_empty := true) AS tree{% endmacro %}

{% macro parse(query) %}SELECT {{ tree(query|text) }}{% endmacro %}

{% macro parse_view(view) %}
{% set query %}regexp_replace(sql, '^("[^"]*"|[^"])*? AS ', ''){% endset %}
SELECT {{ tree(query) }}
FROM duckdb_views()
WHERE {{ under([view.catalog, view.schema]) }} AND view_name = {{ view.name.name|text }}
{% endmacro %}

{% macro parse_macros() %}
{% set query %}if(function_type = 'macro', 'SELECT ', '') || macro_definition{% endset %}
SELECT lower(function_name) AS name, parameters, {{ tree(query) }}
FROM duckdb_functions()
WHERE NOT internal AND macro_definition IS NOT NULL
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

{% macro refill(name, select) %}
DELETE FROM {{ name }};
INSERT INTO {{ name }}
{{ select }}
{% endmacro %}

{# What a user may have added to a table, given as a row of `find`. #}
{% macro additions(table) %}
{% set here %}{{ under([table.catalog, table.schema]) }} AND table_name = {{ table.name.name|text }}{% endset %}
SELECT EXISTS (FROM duckdb_indexes() WHERE {{ here }}) OR EXISTS (FROM duckdb_constraints() WHERE {{ here }}) AS has_indexes,
    EXISTS (FROM duckdb_columns() WHERE {{ here }} AND comment IS NOT NULL) AS has_comments
{% endmacro %}

{# Frames and files #}

{# pandas has no wide numbers, which come as text, and no infinite dates. #}
{% macro for_pandas(step, rows, wide, dates) %}
SELECT *{% if wide or dates %} REPLACE (
{% for name in wide %}
    CAST({{ name|name }} AS text) AS {{ name|name }},
{% endfor %}
{% for name, last in dates.items() %}
    CASE {{ name|name }} WHEN 'infinity' THEN {{ last|text }} WHEN '-infinity' THEN '0001-01-01' ELSE {{ name|name }} END AS {{ name|name }},
{% endfor %}
){% endif %} FROM {{ rows }}
{% endmacro %}

{% macro fits(select, column, type) %}
SELECT NOT EXISTS (
    FROM ({{ select }}) WHERE CAST(TRY_CAST({{ column|name }} AS {{ type }}) AS text) IS DISTINCT FROM CAST({{ column|name }} AS text)
) AS fits
{% endmacro %}

{% macro recast(select, types) %}
SELECT *{% if types %} REPLACE (
{%- for name, type in types.items() %}CAST({{ name|name }} AS {{ type }}) AS {{ name|name }}, {% endfor -%}
){% endif %} FROM ({{ select }})
{% endmacro %}

{% macro types(select) %}
SELECT column_name AS name, column_type AS type FROM (DESCRIBE {{ select }})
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
