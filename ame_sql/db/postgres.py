"""Postgres, through psycopg 3."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from io import DEFAULT_BUFFER_SIZE, BytesIO
from selectors import EVENT_READ, DefaultSelector
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.rows import tuple_row

from ame_sql.db.database import (
    MARK,
    check_no_added_columns,
    exact_numbers,
    own_columns,
    with_columns,
)
from ame_sql.db.duck import DuckDB
from ame_sql.db.folders import Folder, on_disk
from ame_sql.db.remote import Remote
from ame_sql.db.templates import Dialect
from ame_sql.db.values import (
    Array,
    Column,
    Field,
    Inputs,
    Name,
    Record,
    Sql,
    Table,
    kinds_by_type,
    nested,
)
from ame_sql.errors import DatabaseError, InputError
from ame_sql.settings import Limits

if TYPE_CHECKING:
    import pandas as pd

_TYPES = kinds_by_type(
    boolean="bool",
    integer="int2,int4,int8",
    float="float4,float8",
    decimal="numeric",
    time="date,time,timestamp",
    instant="timestamptz",
    text="text,varchar,bpchar,name",
)
_KINDS = {
    psycopg.postgres.types[name].oid: kind
    for name, kind in (_TYPES | kinds_by_type(duration="interval", money="money")).items()
}
_FIRST_USER_OID = 16_384
_LOCAL_TYPES = {
    psycopg.postgres.types[name].oid: {"numeric": "DECIMAL"}.get(name, name)
    for name in [*_TYPES, "uuid"]
    if _TYPES.get(name) != "text"
}
_TIMES = [
    psycopg.postgres.types[name].oid
    for name in ("date", "time", "timestamp", "timestamptz", "interval")
]
# psycopg's own, whatever a caller has registered on the connection.
_LOADERS: dict[int, Any] = {
    oid: loader for oid in _KINDS if (loader := psycopg.adapters.get_loader(oid, Format.TEXT))
}
_INFINITIES: dict[str, dict[str, date]] = {
    "date": {"-infinity": date.min, "infinity": date.max},
    "timestamp": {"-infinity": datetime.min, "infinity": datetime.max},
    "timestamptz": {
        "-infinity": datetime.min.replace(tzinfo=UTC),
        "infinity": datetime.max.replace(tzinfo=UTC),
    },
}
# In force for a whole piece of work.
_SESSION = {
    "work_mem": "256MB",
    "idle_in_transaction_session_timeout": "0",  # the transaction waits while Python fits PE
}
# In force except while a user's query or view is read.
_SETTINGS = {
    # The planner cannot count the values of a masked key; a hash join is safe at any count.
    "enable_hashjoin": "on",
    "enable_nestloop": "off",
    "enable_mergejoin": "off",
    "enable_parallel_hash": "off",  # it needs more shared memory than a container has by default
    "jit": "off",
    "default_statistics_target": "10",
    # How values are printed and parsed.
    "extra_float_digits": "3",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "transform_null_equals": "off",
}
# Those of them that rows are printed under for DuckDB, even if they are a user's query or view.
_PRINTING = ("extra_float_digits", "DateStyle", "IntervalStyle", "bytea_output")
# By SQLSTATE, the way out when the server ends the session.
_TIMEOUTS = {
    "25P04": "The server ended the connection at its transaction_timeout, and a run is one "
    "transaction. Raise that setting, or set it to 0, for this role or connection.",
    "57P05": "The server ended the connection at its idle_session_timeout, with any result that "
    "had no into. Connect again, and store results with into or set that timeout to 0.",
}
# The pool's joins are faster in batches that fit the processor's cache.
_POOL_MEMORY = "2MB"
# Every table made holds locks until the transaction ends, so past this many they are reused.
_FRESH_TABLES = 150
# A row holds 8,160 bytes. So a wider table is a view of one that has some floats in an array.
_MOST_COLUMNS = 960
# While DuckDB parses one block of a copy, the server fills the socket with the next.
_BLOCK_BYTES = 4_000_000
_BATCH_ROWS = 8192
_ARROW_PRINTS = (
    "BOOLEAN",
    "TINYINT",
    "SMALLINT",
    "INTEGER",
    "BIGINT",
    "DOUBLE",
)  # as Postgres reads
_FLOAT8 = psycopg.postgres.types["float8"].oid


class PostgresDialect(Dialect):
    name = "postgres"

    def string(self, value: str) -> str:
        quoted = "'" + value.replace("'", "''") + "'"
        return "E" + quoted.replace("\\", "\\\\") if "\\" in value else quoted

    def array(self, array: Array) -> str:
        def item(value: object) -> str:
            if isinstance(value, str):
                return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
            return "NULL" if value is None else str(value)

        items = ",".join(map(item, array.values))
        return f"CAST({self.string(f'{{{items}}}')} AS {array.type}[])"


class _TimeLoader(Loader):
    """Loads dates and times that Python lacks: infinity as the last date, any other as text."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        self._usual = _LOADERS[oid](oid, context)
        self._infinities = _INFINITIES.get(psycopg.postgres.types[oid].name, {})

    def load(self, data: Buffer) -> Any:
        try:
            return self._usual.load(data)
        except psycopg.DataError:
            text = bytes(data).decode()
            return self._infinities.get(text, text)


class Postgres(Remote):
    """A piece of work is one transaction: one snapshot, and no scratch table is ever committed."""

    dialect = PostgresDialect()
    driver_errors = (psycopg.Error,)
    reads_files = False

    def __init__(
        self,
        connection: psycopg.Connection[Any],
        release: Callable[[], object] = lambda: None,
        before_work: Callable[[], object] = lambda: None,
    ) -> None:
        super().__init__(release)
        self.connection = connection
        self._before_work = before_work
        self._is_on_pool = False  # is work_mem that of the pool's statements?
        self._held: set[Name] = set()
        self._can_create = False  # in `_into_schema`
        self._into_schema: tuple[str, ...] = ()  # the schema of `into`
        self._schema: tuple[str, ...] | None = None
        self._spare: dict[str, list[Table]] = defaultdict(list)
        self._readable: dict[Name, list[str]] = {}  # where the role may read only some columns
        self._packings: dict[str, Record] = {}  # by the name of a wide scratch table
        self._users: Record = {}  # the user's values of `_SETTINGS`
        self._timeout: str | None = None  # why the server ended the connection

    @contextmanager
    def _session(self, limits: Limits) -> Iterator[None]:
        if self.connection.info.transaction_status == TransactionStatus.INERROR:
            raise DatabaseError("The connection's transaction has failed. Roll it back first.")
        self._before_work()
        is_ours = self.connection.info.transaction_status == TransactionStatus.IDLE
        self._schema, self._is_on_pool = None, False
        self._spare.clear()
        self._held.clear()
        self._readable.clear()
        settings = _SESSION | _SETTINGS | _limit_settings(limits)
        # Inside the caller's transaction this is a savepoint.
        with self.connection.transaction(), self._working(limits):
            if is_ours:
                self.execute("engine.one_snapshot")
            # This comes first, since under SQL_ASCII psycopg gives text as bytes.
            encoding = self.connection.info.parameter_status("client_encoding")
            self.execute("engine.set", settings={"client_encoding": "UTF8"})
            names = [*settings, "lock_timeout", "transaction_isolation"]
            before = self.record("engine.settings", names=names)
            before["client_encoding"] = encoding
            self._users = {name: before[name] for name in _SETTINGS}
            self.has_snapshot = not before.pop("transaction_isolation").startswith("read ")
            self.execute("engine.set", settings=settings)
            if is_ours and self.connection.info.server_version >= 14_00_00:
                self.execute("engine.watch_client")
            yield
            if not is_ours:
                self.execute("engine.set", settings=before)

    @contextmanager
    def _users_settings(self) -> Iterator[None]:
        self.execute("engine.set", settings=self._users)
        yield  # a failure rolls the settings back
        self.execute("engine.set", settings=_SETTINGS)

    def columns(self, relation: Name | Sql) -> list[Column]:
        if isinstance(relation, Name) and (readable := self._readable.get(relation)):
            return [column for column in self._lock(relation) if column.name in readable]
        return super().columns(relation)

    def _lock(self, name: Name) -> list[Column]:
        """Keep a table from being altered, and give all its columns, readable or not."""
        return self._run("engine.lock", {"name": name}, self._columns)

    def find(self, name: Name) -> Record | None:
        for found in self.records("engine.find", name=name):
            found["name"] = Name(found["name"], (found["schema"],))
            if False in (found["can_use_schema"], found["can_select"]):  # NULL if since dropped
                grant = f"SELECT ON {found['name']}"
                if not found["can_use_schema"]:
                    grant = f"USAGE ON SCHEMA {Name(found['schema'])}"
                raise self._lacking(grant, f"read {name}")
            self.hold([found["name"]])
            self._readable[found["name"]] = found["readable"]
            found["is_table"] |= MARK in (found["comment"] or "")  # a wide table's view
            if not found["is_table"]:
                self._note_if_users(found)
            return found
        return None

    def hold(self, names: Iterable[Name]) -> None:
        # A snapshot does not hide TRUNCATE, ALTER or a swap by renaming: it would show such a
        # table as empty, or its new columns as NULL.
        for name in names:
            if name not in self._held:
                now = [column.name for column in self._lock(name)]
                if self.records("engine.as_seen", name=name) != [{"columns": now}]:
                    raise DatabaseError(f"{name} was rebuilt just as it was to be read. Try again.")
                self._held.add(name)

    def inputs_of(self, relation: Name | Sql) -> Inputs:
        if isinstance(relation, Name):
            used = self.records("engine.inputs", name=relation)
        else:
            privileges = self.record("engine.privileges", schema=None)
            if privileges["is_read_only"]:
                return Inputs(is_complete=False)
            view = self._new_table("inputs", temporary=privileges["can_temp"])
            with self.connection.transaction(force_rollback=True):
                self.execute("engine.probe", view=view, relation=relation)
                used = self.records("engine.inputs", name=view)
            used = [each for each in used if each["name"] != view.name]
        return Inputs(
            frozenset(Name(each["name"], (each["schema"],)) for each in used if each["name"]),
            frozenset(each["path"] for each in used if each["path"]),
            is_complete=not any(each["is_opaque"] for each in used),
        )

    def claim(self, name: Name) -> Name:
        privileges = self.record(
            "engine.privileges", schema=name.schema[-1] if name.schema else None
        )
        if privileges["schema"] is None or name.schema[:-1] not in ((), (privileges["database"],)):
            raise InputError(f"Cannot store {name}: there is no such schema. Create it first.")
        _check_not_read_only(privileges)
        name, self._into_schema = Name(name.name, (privileges["schema"],)), (privileges["schema"],)
        self._can_create = privileges["can_create"]
        key = int.from_bytes(hashlib.sha256(f"ame_sql {name}".encode()).digest()[:7])
        if not self.record("engine.try_lock", key=key)["is_locked"]:
            raise DatabaseError(f"Another run is writing {name}. Wait for it, or change into.")
        return name

    def check_writable(self, name: Name, found: Record | None) -> None:
        if not found and not self._can_create:
            raise self._lacking(
                f"USAGE, CREATE ON SCHEMA {Name(self._into_schema[0])}", f"store {name}"
            )
        if found and not found["can_write"]:
            raise self._lacking(f"INSERT, DELETE ON {name}", f"replace {name}")
        if found and found["hides_rows"]:
            raise DatabaseError(f"Row security hides old rows of {name}. Run as its owner.")
        if found and (ours := self._own_columns(found)):
            check_no_added_columns(name, self._lock(name), ours)

    def _own_columns(self, table: Record) -> list[str]:
        """The columns that ame_sql gave a table, if that is known."""
        if listed := own_columns(table["comment"]):
            return listed
        units = table["name"]
        run = Name(f"{units.name.removesuffix('_units')}_run", units.schema)
        is_units = units.name.endswith("_units") and MARK in table["comment"]
        if not (is_units and self.find(run)):
            return []
        own = self.records("engine.first_format_columns", units=units, run=run)
        return [column["name"] for column in own]

    def publish(self, prefix: Name, names: Mapping[str, Name], selects: Mapping[str, Sql]) -> None:
        tables, views = dict[Name, Sql](), dict[Name, Sql]()
        old = self.find_ours(names.values(), MARK)
        for part, name in names.items():
            packing, found = self._packing(selects[part]), old.get(name)
            if found and (packing or found["is_view"]):
                self.remove(prefix, [name])
            if packing:
                tables[_storage(name)] = self.sql("engine.pack", select=selects[part], **packing)
                views[name] = self.sql("engine.unpack", table=_storage(name), **packing)
            else:
                tables[name] = selects[part]
        self._store(tables, MARK, is_view=False)
        self._store(views, MARK, is_view=True)

    def remove(self, prefix: Name, names: Iterable[Name]) -> None:
        for name, found in self.find_ours(names, MARK).items():
            table = Table(name.name, name.schema, is_view=found["is_view"])
            self.execute("db/drop", tables=[table, _storage(name)] if table.is_view else [table])

    def _packing(self, select: Sql) -> Record | None:
        """A query's `columns` and those to be `packed`, if it has too many for a row."""
        commas = re.sub(r"'[^']*'", "", select).count(",")
        if commas < _MOST_COLUMNS and not any(name in select for name in self._packings):
            return None
        found = self._run(
            "db/describe", {"relation": nested(select)}, lambda cursor: cursor.description
        )
        floats = [Name(column.name) for column in found if column.type_code == _FLOAT8]
        if len(found) <= _MOST_COLUMNS or not floats:
            return None
        columns = [Name(column.name) for column in found]
        return {"columns": columns, "packed": floats[_MOST_COLUMNS - len(found) - 1 :]}

    def _overwrite(
        self, name: Name, select: Sql, mark: str, *, is_view: bool, found: Record | None
    ) -> None:
        comment = found["comment"] if found else mark
        if found and not is_view:
            self._refill(name, select)
        else:
            self.execute("engine.create", name=name, select=select, is_view=is_view)
        if not (found or is_view):
            self.execute("engine.identify_rows", name=name)
        if not is_view:
            comment = with_columns(comment, self._lock(name))
        if not found or (found["is_owner"] and comment != found["comment"]):
            self.execute("db/mark", name=name, mark=comment, is_view=is_view)

    def _refill(self, name: Name, select: Sql) -> None:
        """DELETE and INSERT block no reader, and leave views, indexes and grants where they are."""
        shape = self.create("db/describe", relation=nested(select))
        old, new = (
            {column["name"]: Sql(column["type"]) for column in self.records("engine.types", name=t)}
            for t in (name, shape)
        )
        if self.record("engine.needs_identity", name=name)["needs_identity"]:
            self.execute("engine.identify_rows", name=name)
        self.execute("engine.clear", name=name)
        if old != new:
            try:
                gone = [column for column in old if column not in new]
                for lost in self.records("engine.dropped_with", name=name, columns=gone):
                    raise DatabaseError(f"{lost['object']} depends on one of them")
                self.execute("engine.reshape", name=name, old=old, new=new)
            except DatabaseError as error:
                raise DatabaseError(
                    f"This run needs other columns in {name}, which could not be changed: "
                    f"{error.reason}. The previous result is kept. Remove what is in the way, "
                    "or change into."
                ) from None
        self.execute("engine.refill", name=name, select=select, columns=new)

    def check_temporary_tables(self) -> None:
        privileges = self.record("engine.privileges", schema=None)
        if privileges["backend"] != self.connection.info.backend_pid:
            raise InputError(
                "This connection goes through a pooler such as PgBouncer, where a result cannot "
                "live in temporary tables. Store it with into."
            )
        _check_not_read_only(privileges)
        if not privileges["can_temp"]:
            grant = f"TEMPORARY ON DATABASE {Name(privileges['database'])}"
            raise self._lacking(grant, "run without into")

    def ingest(self, select: Sql) -> Table:
        types = self.local().types(nested(select))
        table = self.create("engine.blank", types=types)
        self._copy_in(table, select, types)
        self.execute("engine.analyze", table=table)
        return table

    def _copy_in(self, table: Name, select: Sql, types: Mapping[str, str]) -> None:
        """Add the rows of a query of `local()`, whose columns have these types. The server reads
        one batch while the next is printed."""
        import pyarrow.csv

        texts = {name: Sql("text") for name, type in types.items() if type not in _ARROW_PRINTS}
        options = pyarrow.csv.WriteOptions(include_header=False)
        rows = self.local().sql("engine.recast", select=select, types=texts)
        with self._copying("engine.copy_in", table=table, columns=list(types)) as copy:
            for batch in self.local().batches(rows, _BATCH_ROWS):
                pyarrow.csv.write_csv(batch, text := BytesIO(), options)
                copy.write(text.getbuffer())

    @contextmanager
    def _copying(self, template: str, /, **values: Any) -> Iterator[psycopg.Copy]:
        with (
            self._failing_as(template),
            self.connection.cursor() as cursor,
            cursor.copy(str(self.sql(template, **values)).encode()) as copy,
        ):
            yield copy

    def extract(self, select: Sql) -> Sql:
        types = self._run("db/describe", {"relation": nested(select)}, _local_types)
        for name in [name for name, type in types.items() if type == "DECIMAL"]:
            shape = self.record("engine.decimal_shape", select=select, column=Name(name))
            types[name] = f"DECIMAL(38, {shape['scale']})" if shape["fits"] else "VARCHAR"
        path = self._cleanup.enter_context(Folder()).path / "rows.csv"
        with on_disk(), path.open("wb") as rows:
            rows.writelines(self._copy_out(select, DEFAULT_BUFFER_SIZE))
        return self.local().sql("engine.read_copy", path=str(path), types=types)

    def _copy_out(self, select: Sql, block_bytes: int) -> Generator[bytearray]:
        """Whole rows of CSV, in blocks. psycopg's own loop takes three times as long for a row."""
        pq, block = self.connection.pgconn, bytearray()
        with self._copying("engine.copy_out", select=select), DefaultSelector() as socket:
            socket.register(pq.socket, EVENT_READ)
            while True:
                size, row = pq.get_copy_data(1)
                if size > 0:
                    block += row
                elif size < 0:
                    break
                elif len(block) > block_bytes:
                    yield block
                    block = bytearray()
                else:
                    socket.select()
                    pq.consume_input()
            result, *_ = iter(pq.get_result, None)
            if result.status != ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result)
        yield block

    # As the `Warehouse` of compute="local"

    @contextmanager
    def serving(self, local: DuckDB, limits: Limits) -> Iterator[Self]:
        with closing(self), self.work(limits):
            self._local = local
            yield self

    def fields(self, relation: Name | Sql) -> list[Field]:
        columns = self.columns(relation)
        select = self.sql("data/source", relation=relation, aliases={c.ref: c.ref for c in columns})
        types = self._run("db/describe", {"relation": nested(select)}, _local_types)
        others = {"duration": "INTERVAL", "money": "DECIMAL"}
        return [
            Field(
                c.name,
                others.get(c.kind, types[c.name]),
                "decimal" if c.kind == "money" else c.kind,
            )
            for c in columns
        ]

    def read(
        self, relation: Name | Sql, fields: Sequence[Field], most: int | None
    ) -> Generator[Sql]:
        select = self.sql("engine.fields", relation=relation, fields=fields, most=most)
        types = {f"c{at}": f.type.replace("DECIMAL", "VARCHAR") for at, f in enumerate(fields)}
        with Folder() as folder, self._users_settings():
            self.execute("engine.set", settings={name: _SETTINGS[name] for name in _PRINTING})
            path = folder.path / "rows.csv"
            with closing(self._copy_out(select, _BLOCK_BYTES)) as blocks:
                for block in blocks:
                    with on_disk():
                        path.write_bytes(block)
                    yield self.local().sql("engine.read_copy", path=str(path), types=types)

    def size(self, relation: Name | Sql) -> int | None:
        (explained,) = self.record("engine.explain", relation=relation).values()
        return int(explained[0]["Plan"]["Plan Rows"])

    def write(self, selects: Mapping[Name, Sql], mark: str) -> None:
        """Each table is made or cleared, and its rows are copied straight into it."""
        types = {name: self.local().types(nested(select)) for name, select in selects.items()}
        blanks = {name: self.sql("engine.blank", types=types[name]) for name in selects}
        self._store(blanks, mark, is_view=False)
        for name, select in selects.items():
            self._copy_in(name, select, types[name])

    def extend(self, name: Name, select: Sql) -> None:
        self._copy_in(name, select, self.local().types(nested(select)))

    # Scratch tables

    def discard(self, table: Table) -> None:
        # A DROP would hold the disk until the commit.
        if table.name in self._packings:
            self.execute("engine.empty", table=_storage(table))
        else:
            self.execute("engine.empty", table=table)
            self._spare[table.shape].append(table)

    def insert(self, table: Table, template: str, /, **values: Any) -> None:
        if packing := self._packings.get(table.name):
            select = self.sql(template, **values)
            super().insert(_storage(table), "engine.pack", select=select, **packing)
        else:
            super().insert(table, template, **values)

    def create(self, template: str, /, *, shape: str = "", **values: Any) -> Table:
        if not shape or len(self._scratch) < _FRESH_TABLES or not self._spare[shape]:
            return super().create(template, shape=shape, **values)
        table = self._spare[shape].pop()
        return replace(
            table, rows=self._write("db/insert", table, template, self.sql(template, **values))
        )

    def keep_rows(self, step: str, select: Sql) -> Table:
        """The rows are copied: a view would need unlogged tables, and none is ever committed."""
        return self.keep(step, select)

    def _fill(self, table: Table, step: str, select: Sql) -> int:
        # A temporary table turns off parallel queries; an unlogged one does not.
        template = "engine.create_unlogged" if table.schema else "db/create_temporary"
        if not (packing := self._packing(select)):
            return self._write(template, table, step, select)
        packed = self.sql("engine.pack", select=select, **packing)
        rows = self._write(template, _storage(table), step, packed)
        # The view of a temporary table is temporary too.
        unpacked = self.sql("engine.unpack", table=_storage(table), **packing)
        self.execute("engine.create", name=table, select=unpacked, is_view=True)
        self._packings[table.name] = packing
        return rows

    def _drop(self, tables: list[Table]) -> None:
        dropped = list[Table]()
        for table in tables:
            is_wide = self._packings.pop(table.name, None)
            dropped += [replace(table, is_view=True), _storage(table)] if is_wide else [table]
        super()._drop(dropped)

    def _write(self, template: str, table: Table, step: str, select: Sql) -> int:
        values = {"step": step, "table": table, "select": select}
        rows: int = self._run(template, values, lambda cursor: cursor.rowcount)
        self.execute("engine.analyze", table=table)
        return rows

    def _scratch_schema(self) -> tuple[str, ...]:
        if self._schema is None:
            wanted = self._limits.scratch_schema
            privileges = self.record(
                "engine.privileges", schema=wanted or next(iter(self._into_schema), None)
            )
            _check_not_read_only(privileges)
            if wanted and privileges["schema"] is None:
                raise InputError(f"scratch_schema {wanted!r} does not exist. Create it first.")
            if not privileges["can_create"] and (wanted or not privileges["can_temp"]):
                grant = f"TEMPORARY ON DATABASE {Name(privileges['database'])}"
                if wanted:
                    grant = f"USAGE, CREATE ON SCHEMA {Name(wanted)}"
                raise self._lacking(grant, "make scratch tables")
            self._schema = (privileges["schema"],) if privileges["can_create"] else ()
        return self._schema

    def _lacking(self, grant: str, purpose: str) -> DatabaseError:
        role = Name(self.record("engine.role")["role"])
        return DatabaseError(f"No privilege to {purpose}. It needs: GRANT {grant} TO {role}.")

    def _drop_after_failure(self, tables: list[Table]) -> None:
        """The rollback has dropped them."""

    def _run[T](self, template: str, values: Mapping[str, Any], read: Callable[[Any], T]) -> T:
        step = values.get("step", template)
        is_on_pool = step.startswith("ame/") and not self._limits.memory_limit
        if is_on_pool != self._is_on_pool and not step.startswith(("engine.", "db/")):
            self._is_on_pool = is_on_pool
            memory = _POOL_MEMORY if is_on_pool else _SESSION["work_mem"]
            self.execute("engine.set", settings={"work_mem": memory})
        return super()._run(template, values, read)

    def _send[T](self, statement: str, read: Callable[[Any], T]) -> T:
        with (
            self._settings_for(statement),
            psycopg.Cursor(self.connection, row_factory=tuple_row) as cursor,
        ):
            for oid, loader in _LOADERS.items():
                cursor.adapters.register_loader(oid, _TimeLoader if oid in _TIMES else loader)
            return read(cursor.execute(statement, prepare=False))

    def _reason(self, error: Exception) -> str:
        details = error.diag if isinstance(error, psycopg.Error) else None
        self._timeout = self._timeout or _TIMEOUTS.get(getattr(error, "sqlstate", ""))
        if self._timeout:
            return self._timeout
        if details is None or not details.message_primary:
            return " ".join(str(error).split())
        if isinstance(error, psycopg.errors.QueryCanceled) and self._limits.statement_timeout:
            return f"it ran past statement_timeout ({self._limits.statement_timeout:g} s)."
        if isinstance(error, psycopg.errors.SerializationFailure):
            return f"{details.message_primary}. Another session changed these tables. Try again."
        return ". ".join(filter(None, [details.message_primary, details.message_detail]))

    def _columns(self, cursor: Any) -> list[Column]:
        kinds = dict(_KINDS)
        if any(column.type_code >= _FIRST_USER_OID for column in cursor.description):
            kinds.update((row["oid"], "caseless") for row in self.records("engine.caseless_types"))
        return [
            Column(column.name, kinds.get(column.type_code, "other"), Name(column.name))
            for column in cursor.description
        ]

    def _frame(self, cursor: Any) -> pd.DataFrame:
        import pandas as pd

        columns = self._columns(cursor)
        frame = pd.DataFrame(cursor.fetchall(), columns=range(len(columns)), dtype=object)
        for at, column in enumerate(columns):  # the dtypes that DuckDB gives
            if column.kind == "decimal":
                frame[at] = exact_numbers(frame[at])
                continue
            gaps = bool(frame[at].isna().any())
            dtype = {
                "boolean": "boolean" if gaps else "bool",
                "integer": "Int64" if gaps else "int64",
                "float": "float64",
            }.get(column.kind)
            frame[at] = frame[at].astype(dtype) if dtype else frame[at].infer_objects()
        return frame.set_axis([column.name for column in columns], axis=1)

    def _arrays(self, cursor: Any) -> dict[str, NDArray[np.generic]]:
        columns, rows = self._columns(cursor), cursor.fetchall()
        return {
            column.name: np.array(
                [row[at] for row in rows], dtype=np.int64 if column.kind == "integer" else float
            )
            for at, column in enumerate(columns)
        }


def _storage(name: Name) -> Table:
    """The table behind a wide table's view."""
    return Table(f"{name.name}_all", name.schema)


def _check_not_read_only(privileges: Record) -> None:
    if privileges["is_read_only"]:
        raise InputError(
            "The connection is read-only, so no table can be made there. Connect to a primary "
            "server, without default_transaction_read_only. Or match with compute='local' and "
            "no into, which copies the needed columns to this machine."
        )


def _local_types(cursor: Any) -> dict[str, str]:
    """Each column's type in DuckDB, which knows Postgres's names. Any other type is text."""
    return {c.name: _LOCAL_TYPES.get(c.type_code, "VARCHAR") for c in cursor.description}


def _limit_settings(limits: Limits) -> dict[str, str]:
    settings: dict[str, str] = {}
    if limits.memory_limit:
        amount, unit = re.split(r" ?(?=[MGT])", limits.memory_limit.upper())
        settings |= {"work_mem": f"{amount}{unit[0]}B", "hash_mem_multiplier": "1"}
    if limits.threads:
        settings["max_parallel_workers_per_gather"] = str(limits.threads - 1)
    if limits.statement_timeout:
        settings["statement_timeout"] = str(max(1, round(limits.statement_timeout * 1000)))
    return settings
