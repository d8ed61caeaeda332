{# What Postgres spells in its own way. #}

{# Expressions #}

{% macro xor(a, b) %}(({{ a }}) # ({{ b }})){% endmacro %}

{# The first 60 bits of a text's md5. #}
{% macro md5_bits(text) -%}
CAST(CAST('x' || substr(md5(convert_to({{ text }}, 'UTF8')), 1, 15) AS bit(60)) AS bigint)
{%- endmacro %}

{# The whole part of any number, modulo 2^62. #}
{% macro whole(x) %}CAST(CAST(floor({{ x }}) AS numeric) % 4611686018427387904 AS bigint){% endmacro %}

{% macro lower_case(x) %}lower(CAST({{ x }} AS text) COLLATE "default"){% endmacro %}

{% macro plain_decimal(x) %}trim_scale({{ x }}){% endmacro %}

{# The index of a text among many, from 1; NULL if absent. A jsonb object is searched by halves. #}
{% macro ordinal_among(x, texts) -%}
CAST(jsonb_object({{ texts|array("text") }},
    {{ range(1, texts|length + 1)|map("string")|list|array("text") }}) ->> {{ x }} AS bigint)
{%- endmacro %}

{# The text at an index, from 0. A text[] would be walked from its start. #}
{% macro text_at(ordinal, texts) -%}
((SELECT to_jsonb({{ texts|array("text") }})) ->> CAST({{ ordinal }} AS integer))
{%- endmacro %}

{# Session #}

{% macro one_snapshot() %}SET TRANSACTION ISOLATION LEVEL REPEATABLE READ{% endmacro %}

{# Has the server end a statement whose client is gone. Not every platform can. #}
{% macro watch_client() %}
SELECT set_config('client_connection_check_interval', '1000', TRUE) WHERE version() ILIKE '%linux%'
{% endmacro %}

{% macro settings(names) %}
SELECT
{% for each in names %}
    current_setting({{ each|text }}) AS {{ each|name }}{% if not loop.last %},{% endif +%}
{% endfor %}
{% endmacro %}

{# Sets values until the transaction ends. #}
{% macro set(settings) %}
SELECT
{% for each, value in settings.items() %}
    set_config({{ each|text }}, {{ value|text }}, TRUE){% if not loop.last %},{% endif +%}
{% endfor %}
{% endmacro %}

{% macro role() %}SELECT current_user AS role{% endmacro %}

{% macro try_lock(key) %}SELECT pg_try_advisory_xact_lock({{ key }}) AS is_locked{% endmacro %}

{# Catalog #}

{# Under row security a table is read as a view is, since its policies are the user's SQL. #}
{% macro find(name) %}
SELECT n.nspname AS schema, c.relname AS name,
    c.relkind IN ('r', 'p', 'm') AND NOT row_security_active(c.oid) AS is_table,
    c.relkind = 'v' AS is_view,
    obj_description(c.oid, 'pg_class') AS comment,
    has_schema_privilege(n.oid, 'USAGE') AS can_use_schema,
    has_any_column_privilege(c.oid, 'SELECT') AS can_select,
    ARRAY(
        SELECT CAST(attname AS text) FROM pg_attribute
        WHERE attrelid = c.oid AND NOT has_table_privilege(c.oid, 'SELECT')
            AND has_column_privilege(c.oid, attnum, 'SELECT')
    ) AS readable,
    has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'DELETE') AS can_write,
    row_security_active(c.oid) AS hides_rows,
    pg_has_role(c.relowner, 'USAGE') AS is_owner,
    (
        SELECT array_agg(CAST(attname AS text) ORDER BY array_position(conkey, attnum))
        FROM pg_constraint
        JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
        WHERE conrelid = c.oid AND contype = 'p'
        HAVING bool_and(has_column_privilege(c.oid, attnum, 'SELECT'))
    ) AS primary_key
FROM pg_class AS c
JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE c.relname = {{ name.name|text }} AND c.relkind IN ('r', 'p', 'm', 'v', 'f')
{% if name.schema %}
    AND n.nspname = {{ name.schema[-1]|text }}
{% else %}
    AND n.nspname = ANY(current_schemas(TRUE))
{% endif %}
{% if name.schema|length == 2 %}
    AND current_database() = {{ name.schema[0]|text }}
{% endif %}
ORDER BY array_position(current_schemas(TRUE), n.nspname)
{% endmacro %}

{% macro caseless_types() %}SELECT oid FROM pg_type WHERE typname = 'citext'{% endmacro %}

{% macro table_names() %}
SELECT table_schema AS schema, table_name AS name FROM information_schema.tables
WHERE table_schema NOT IN ('pg_catalog', 'information_schema')
{% endmacro %}

{# Where this role may make tables: in the schema (by default the current one), or temporarily. #}
{% macro privileges(schema) %}
SELECT n.nspname AS schema,
    coalesce(has_schema_privilege(n.oid, 'CREATE') AND has_schema_privilege(n.oid, 'USAGE'), FALSE)
        AS can_create,
    has_database_privilege(current_database(), 'TEMP') AS can_temp,
    current_setting('transaction_read_only') = 'on' AS is_read_only,
    current_database() AS database,
    pg_backend_pid() AS backend
FROM (SELECT) AS one_row
LEFT JOIN pg_namespace AS n
    ON n.nspname = {% if schema %}{{ schema|text }}{% else %}current_schema(){% endif %}
{% endmacro %}

{# The table that has this name now, whatever the snapshot. #}
{% macro oid_of(name) -%}
CAST({% for part in name.schema %}quote_ident({{ part|text }}) || '.' || {% endfor -%}
quote_ident({{ name.name|text }}) AS regclass)
{%- endmacro %}

{# No rows, and every column. Unlike SELECT *, it needs the privilege on only one of them. #}
{% macro lock(name) %}SELECT (CAST(NULL AS {{ name }})).* FROM {{ name }} LIMIT 0{% endmacro %}

{# A table's columns in the snapshot. No row if it has since got this name or new storage. #}
{% macro as_seen(name) %}
SELECT ARRAY(
    SELECT CAST(attname AS text) FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum
) AS columns
FROM pg_class AS c
JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE c.oid = {{ oid_of(name) }}
    AND relname = {{ name.name|text }} AND nspname = {{ name.schema[-1]|text }}
    AND NOT EXISTS (
        SELECT FROM (SELECT c.oid UNION SELECT relid FROM pg_partition_tree(c.oid)) AS parts
        WHERE (SELECT relfilenode FROM pg_class WHERE oid = parts.oid)
            IS DISTINCT FROM coalesce(pg_relation_filenode(parts.oid), 0)
    )
{% endmacro %}

{# A view that records what a query depends on. #}
{% macro probe(view, relation) %}
CREATE {% if not view.schema %}TEMPORARY {% endif %}VIEW {{ view }} AS SELECT FROM {{ relation }} AS source
{% endmacro %}

{# A relation and all that it reads: through views, row security policies, child tables, operators
   and functions. The catalog does not know what a function with a quoted body reads, unless it is
   immutable and so reads nothing. `path` is the file of a file_fdw table. #}
{% macro inputs(name) %}
WITH RECURSIVE used (catalog, id) AS (
    SELECT CAST('pg_class' AS regclass), CAST({{ oid_of(name) }} AS oid)
    UNION
    SELECT next.* FROM used, LATERAL (
        SELECT CAST(tableoid AS regclass), oid FROM pg_rewrite
        WHERE catalog = CAST('pg_class' AS regclass) AND ev_class = id AND ev_type = '1'
        UNION ALL
        SELECT tableoid, oid FROM pg_policy
        WHERE catalog = CAST('pg_class' AS regclass) AND polrelid = id AND polcmd IN ('r', '*')
        UNION ALL
        SELECT catalog, inhrelid FROM pg_inherits
        WHERE catalog = CAST('pg_class' AS regclass) AND inhparent = id
        UNION ALL
        SELECT refclassid, refobjid FROM pg_depend
        WHERE catalog <> CAST('pg_class' AS regclass) AND classid = catalog AND objid = id
            AND refclassid = ANY(CAST('{pg_class,pg_proc,pg_operator}' AS regclass[]))
        OFFSET 0
    ) AS next
)
SELECT n.nspname AS schema, c.relname AS name,
    (
        SELECT option_value FROM pg_foreign_table, pg_options_to_table(ftoptions)
        WHERE ftrelid = c.oid AND option_name = 'filename'
    ) AS path,
    catalog = CAST('pg_proc' AS regclass)
        AND (SELECT provolatile <> 'i' AND prosrc <> '' FROM pg_proc WHERE oid = id) AS is_opaque
FROM used
LEFT JOIN pg_class AS c ON catalog = c.tableoid AND c.oid = id AND c.relkind IN ('r', 'p', 'm', 'v', 'f')
LEFT JOIN pg_namespace AS n ON n.oid = c.relnamespace
{% endmacro %}

{% macro types(name) %}
SELECT attname AS name, format_type(atttypid, atttypmod) AS type
FROM pg_attribute
WHERE attnum > 0 AND NOT attisdropped AND attrelid = {{ oid_of(name) }}
ORDER BY attnum
{% endmacro %}

{# The columns that 0.2.0 gave a table `units`: those up to `score`, and the ones that `run` kept. #}
{% macro first_format_columns(units, run) %}
SELECT CAST(attname AS text) AS name FROM pg_attribute
WHERE attrelid = {{ oid_of(units) }}
    AND attnum <= (SELECT attnum FROM pg_attribute WHERE attrelid = {{ oid_of(units) }} AND attname = 'score')
UNION ALL
SELECT kept.value FROM {{ run }} AS run, json_each_text(CAST(run.columns AS json) -> 'keep') AS kept
{% endmacro %}

{# The indexes and constraints that would silently be dropped with these columns. #}
{% macro dropped_with(name, columns) %}
SELECT DISTINCT pg_describe_object(classid, objid, 0) AS object
FROM pg_depend
JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
WHERE refclassid = CAST('pg_class' AS regclass) AND refobjid = {{ oid_of(name) }} AND deptype = 'a'
    AND attname = ANY({{ columns|array("text") }})
{% endmacro %}

{# Tables #}

{# Workers that share a scan each build the whole hash table of its join. The pool's tables are
   joined for many sets in a statement, where a worker does better to take a whole join. #}
{% macro create_unlogged(step, table, select) %}
CREATE UNLOGGED TABLE {{ table }}{% if step.startswith("ame/") %} WITH (parallel_workers = 0){% endif %} AS
{{ select }}
{% endmacro %}

{# A query's rows with the `packed` columns in one array, which can be stored outside the row. #}
{% macro pack(select, columns, packed) %}
SELECT {% for column in columns if column not in packed %}{{ column }}, {% endfor +%}
    ARRAY[{% for column in packed %}{{ column }}{% if not loop.last %}, {% endif %}{% endfor %}] AS ame_packed
FROM ({{ select }}) AS source (
    {%- for column in columns %}{{ column }}{% if not loop.last %}, {% endif %}{% endfor -%}
)
{% endmacro %}

{% macro unpack(table, columns, packed) %}
SELECT
{% for column in columns %}
    {%+ if column in packed %}ame_packed[{{ packed.index(column) + 1 }}] AS {% endif %}{{ column }}
    {%- if not loop.last %},{% endif +%}
{% endfor %}
FROM {{ table }}
{% endmacro %}

{% macro analyze(table) %}ANALYZE {{ table }}{% endmacro %}

{% macro empty(table) %}TRUNCATE {{ table }}{% endmacro %}

{% macro create(name, select, is_view) %}
CREATE {% if is_view %}OR REPLACE VIEW{% else %}TABLE{% endif %} {{ name }} AS
{{ select }}
{% endmacro %}

{# Rows cannot be deleted from a table in a publication unless it has a replica identity. #}
{% macro identify_rows(name) %}ALTER TABLE {{ name }} REPLICA IDENTITY FULL{% endmacro %}

{% macro needs_identity(name) %}
SELECT relreplident = 'd'
    AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
    AND EXISTS (
        SELECT FROM pg_publication_tables JOIN pg_publication USING (pubname)
        WHERE pubdelete AND schemaname = {{ name.schema[-1]|text }} AND tablename = relname
    ) AS needs_identity
FROM pg_class AS c
WHERE c.oid = {{ oid_of(name) }}
{% endmacro %}

{% macro clear(name) %}DELETE FROM ONLY {{ name }}{% endmacro %}

{# Other columns for a cleared table; `old` and `new` map names to types. This waits for the
   table's readers, and new ones queue behind it, so it does not wait for ever. #}
{% macro reshape(name, old, new) %}
SELECT set_config('lock_timeout', '30s', TRUE) WHERE current_setting('lock_timeout') = '0';
{% for column in old if column not in new %}
ALTER TABLE {{ name }} DROP COLUMN {{ column|name }};
{% endfor %}
{% for column, type in new.items() if old.get(column) != type %}
{% if column in old %}
ALTER TABLE {{ name }} ALTER COLUMN {{ column|name }} TYPE {{ type }} USING NULL;
{% else %}
ALTER TABLE {{ name }} ADD COLUMN {{ column|name }} {{ type }};
{% endif %}
{% endfor %}
{% endmacro %}

{% macro refill(name, select, columns) %}
INSERT INTO {{ name }} (
    {%- for column in columns %}{{ column|name }}{% if not loop.last %}, {% endif %}{% endfor -%}
)
{{ select }}
{% endmacro %}

{# No rows, and a column for each of a DuckDB query's. #}
{% macro blank(types) %}
SELECT
{% for column, type in types.items() %}
    CAST(NULL AS {{ counterpart(type) }}) AS {{ column|name }}
    {%- if not loop.last %},{% endif +%}
{% endfor %}
LIMIT 0
{% endmacro %}

{% macro counterpart(type) %}
{% if type == "BOOLEAN" %}boolean
{%- elif type in ("TINYINT", "UTINYINT", "SMALLINT") %}smallint
{%- elif type in ("USMALLINT", "INTEGER") %}integer
{%- elif type in ("UINTEGER", "BIGINT") %}bigint
{%- elif type == "FLOAT" %}real
{%- elif type == "DOUBLE" %}double precision
{%- elif type.endswith("]") %}text
{%- elif type in ("UBIGINT", "HUGEINT", "UHUGEINT") or type.startswith("DECIMAL") %}numeric
{%- elif type == "DATE" %}date
{%- elif type == "TIME" %}time
{%- elif type == "TIMESTAMP WITH TIME ZONE" %}timestamptz
{%- elif type.startswith("TIMESTAMP") %}timestamp
{%- elif type == "INTERVAL" %}interval
{%- elif type == "UUID" %}uuid
{%- else %}text
{%- endif %}
{% endmacro %}

{% macro copy_in(table, columns) %}
COPY {{ table }} (
    {%- for column in columns %}{{ column|name }}{% if not loop.last %}, {% endif %}{% endfor -%}
) FROM STDIN (FORMAT csv, ENCODING 'UTF8')
{% endmacro %}

{% macro explain(relation) %}EXPLAIN (FORMAT json) SELECT FROM {{ relation }} AS source{% endmacro %}

{% macro copy_out(select) %}COPY ({{ select }}) TO STDOUT (FORMAT csv, ENCODING 'UTF8'){% endmacro %}

{# Columns as DuckDB can parse them: money without its sign, char(n) without its padding, and
   an interval without plus signs. #}
{% macro fields(relation, fields, most) %}
SELECT
{% for field in fields %}
    {%+ if field.kind == "decimal" %}CAST({{ field.name|name }} AS numeric)
    {%- elif field.kind == "duration" %}replace(CAST({{ field.name|name }} AS text), '+', '')
    {%- elif field.kind == "text" %}CAST({{ field.name|name }} AS text)
    {%- else %}{{ field.name|name }}{% endif %}{% if not loop.last %},{% endif +%}
{% endfor %}
FROM {{ relation }} AS source
LIMIT {{ most }}
{% endmacro %}

{# The decimal places of a numeric column, and whether 38 digits hold every value. #}
{% macro decimal_shape(select, column) %}
SELECT scale, scale <= 38 AND largest < power(CAST(10 AS numeric), 38 - scale) AS fits
FROM (
    SELECT coalesce(max(scale({{ column }})), 0) AS scale, coalesce(max(abs({{ column }})), 0) AS largest
    FROM ({{ select }}) AS source
) AS extremes
{% endmacro %}

{# Joins #}

{# The last condition always holds: it keeps the planner from first removing duplicates, which
   doubles the cost. #}
{% macro shares_key(masks, other) -%}
EXISTS (SELECT 1 FROM {{ other }} AS other WHERE
{%- for mask in masks %}{% if mask %} other.k{{ loop.index0 }} & {{ mask }} = pool.k{{ loop.index0 }} & {{ mask }} AND{% endif %}{% endfor %}
 other.k0 | pool.k0 >= 0)
{%- endmacro %}

{% macro without(other, condition) -%}
WHERE NOT EXISTS (SELECT 1 FROM {{ other }} AS other WHERE {{ condition }})
{%- endmacro %}

{# The branches of a UNION run side by side only if they read no CTE. #}
{% set joins_apart = true %}

{% macro evaluate_once() %}OFFSET 0{% endmacro %}
