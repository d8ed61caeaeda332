"""DuckDB: in memory, in a file, or on the caller's connection."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast
from weakref import WeakValueDictionary

import duckdb
import numpy as np
from numpy.typing import NDArray

from ame_sql.db.database import (
    Database,
    check_no_added_columns,
    exact_numbers,
    own_columns,
    with_columns,
)
from ame_sql.db.folders import Folder
from ame_sql.db.lineage import read_by
from ame_sql.db.templates import Dialect
from ame_sql.db.values import (
    Array,
    Column,
    Inputs,
    Kind,
    Name,
    Record,
    Sql,
    Table,
    kinds_by_type,
    nested,
)
from ame_sql.errors import AmeError, DatabaseError, InputError
from ame_sql.settings import Limits

if TYPE_CHECKING:
    import pandas as pd

_KINDS = kinds_by_type(
    boolean="boolean",
    integer="tinyint,smallint,integer,bigint,utinyint,usmallint,uinteger",
    float="float,double",
    decimal="decimal,ubigint,hugeint,uhugeint",
    duration="interval",
    time="date,time,timestamp,timestamp_s,timestamp_ms,timestamp_ns",
    instant="timestamp with time zone",
    text="varchar,enum",
)
# What stands for 'infinity' in a frame, by type.
_LAST_DATES = {
    "DATE": "9999-12-31",
    **dict.fromkeys(["TIMESTAMP_S", "TIMESTAMP_MS"], "9999-12-31 23:59:59"),
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMP WITH TIME ZONE"], "9999-12-31 23:59:59.999999"),
}
_HUGE = re.compile(r"\bU?HUGEINT\b")
# The defaults that the templates are written for. The first group changes what a query means.
_QUERY_SETTINGS = {
    "default_order": "ASCENDING",
    "default_null_order": "NULLS_LAST",
    "default_collation": "",
    "integer_division": "false",
    "ieee_floating_point_ops": "true",
    "Calendar": "gregorian",
    "disable_timestamptz_casts": "false",
    "dialect_compatibility_mode": "NONE",
}
_STANDARD_SETTINGS = _QUERY_SETTINGS | {
    "preserve_insertion_order": "true",
    "preserve_identifier_case": "preserve_case",
    "errors_as_json": "false",
}
_MEANING = {*_QUERY_SETTINGS, "TimeZone"}
_OPENING = threading.Lock()
# The connections of a process to one file share its spill folder, which ends with the last.
_SPILL_FOLDERS: WeakValueDictionary[Path, Folder] = WeakValueDictionary()


class DuckDialect(Dialect):
    name = "duckdb"

    def string(self, value: str) -> str:
        quoted = "'" + value.replace("'", "''") + "'"
        return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in value else quoted

    def array(self, array: Array) -> str:
        if array.type == "text":
            return f"CAST(CAST({self.string(json.dumps(list(array.values)))} AS json) AS text[])"
        items = ",".join("NULL" if value is None else str(value) for value in array.values)
        return f"CAST({self.string(f'[{items}]')} AS {array.type}[])"


class DuckDB(Database):
    """Scratch tables are temporary, so nothing outlives a crash."""

    dialect = DuckDialect()
    driver_errors = (duckdb.Error,)

    def __init__(self, connection: Any, *, is_ours: bool = False) -> None:
        super().__init__(connection.close if is_ours else lambda: None)
        self._is_ours = is_ours
        self.connection = connection
        self._timeout: float | None = None
        self._cleanup = ExitStack()
        self._spill: Folder | None = None
        self._has_replaced = False
        self._relations: set[str] = set()  # the names under which the user's are registered
        self._our_settings: dict[str, str] = {}
        self._users_settings: dict[str, str | None] = {}  # None where it was the database's
        self._runner: ThreadPoolExecutor | None = None  # while there is work

    @classmethod
    def open(cls, path: Path | None = None, *, write: bool = False) -> Self:
        if path and not write and not path.exists():
            raise InputError(f"There is no DuckDB file {str(path)!r}. Check db.")
        try:
            connection = _open_file(path, write) if path else duckdb.connect()
        except duckdb.Error as error:
            hint = " Another process is using the file: wait for it, or close it there."
            hint *= "Could not set lock" in str(error)
            raise DatabaseError(f"Could not open {str(path)!r}: {error}{hint}") from None
        db = cls(connection, is_ours=True)
        db.execute("engine.hide_progress_bar")
        if db.record("engine.is_private")["is_private"]:
            db.execute("engine.set", setting=Name("autoinstall_known_extensions"), value="false")
            # The default is the working folder or the file's, where nobody sweeps after a crash.
            db._spill = Folder()
            db.execute("engine.set", setting=Name("temp_directory"), value=str(db._spill.path))
            if path:
                _SPILL_FOLDERS[path.resolve()] = db._spill
        elif path:
            db._spill = _SPILL_FOLDERS.get(path.resolve())
        return db

    def close(self) -> None:
        if self._is_ours:
            self._kept.clear()  # they go with the connection
        with suppress(AmeError):  # no setting bears on a DROP, so it needs no `work()`
            self._drop(self._kept)
        self._kept.clear()
        super().close()

    def register(self, rows: Any) -> Name:
        """Show a frame or relation to SQL until the work ends."""
        name = self._new_table("frame").name
        if isinstance(rows, duckdb.DuckDBPyRelation):
            self._relations.add(name)
            DuckDB(rows._con).execute("engine.transaction_id")  # ends a half-fetched result
        try:
            try:
                with self._under_users_settings():  # a relation is parsed now
                    self.connection.register(name, rows)
            except duckdb.InvalidInputException:
                # A relation of another connection, or anything else that speaks Arrow.
                import pyarrow

                self.connection.register(name, pyarrow.table(rows))
        except (duckdb.Error, TypeError, ValueError) as error:
            raise InputError(f"Could not read the {type(rows).__name__} given: {error}") from None
        self._cleanup.callback(self._unregister, name)
        return Name(name)

    def type_objects_by_every_row(self) -> None:
        """By default DuckDB types a pandas object column from a sample, and rounds the rest."""
        self._override({"pandas_analyze_sample": str(2**31 - 1)})

    @contextmanager
    def showing(self, rows: Any) -> Iterator[Name]:
        """Show rows to SQL for a moment, so that they are freed before the work ends."""
        name = self.register(rows)
        yield name
        self._unregister(name.name)

    def at_end(self, action: Callable[[], object]) -> None:
        """Run `action` when the current work ends."""
        self._cleanup.callback(action)

    def _unregister(self, name: str) -> None:
        with suppress(duckdb.Error):  # the caller's transaction may have been aborted
            self.connection.unregister(name)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        if self.record("engine.transaction_id") == self.record("engine.transaction_id"):
            with self._in_callers_transaction():
                yield
            return
        self.execute("engine.begin")
        try:
            yield
            self.execute("engine.commit")
        except BaseException:
            with suppress(AmeError):
                self.execute("engine.rollback")
            raise

    @contextmanager
    def _in_callers_transaction(self) -> Iterator[None]:
        """It is not ours to end, and DuckDB has no savepoints. So that half a result cannot be
        committed, a failure in the middle of a publish aborts it, as a failed statement does."""
        self._has_replaced = False
        try:
            yield
        except BaseException:
            if self._has_replaced:
                with suppress(AmeError):
                    self.execute("engine.abort")
            raise

    def find(self, name: Name) -> Record | None:
        return self.find_all([name]).get(name)

    def find_all(self, names: Iterable[Name]) -> dict[Name, Record]:
        names, tables = list(names), dict[Name, Record]()
        for schema, group in groupby(names, lambda name: name.schema):
            asked = [name.name for name in group]
            for found in self.records("engine.find", names=asked, schema=schema):
                name = Name(found["name"], _qualifiers(found))
                tables.setdefault(Name(found.pop("asked"), schema), found | {"name": name})
        return {name: tables[name] for name in names if name in tables}

    def inputs_of(self, relation: Name | Sql) -> Inputs:
        return read_by(self, relation)

    def inputs_of_frame(self, frame: Any) -> Inputs:
        if isinstance(frame, duckdb.DuckDBPyRelation):
            own = DuckDB(frame._con)  # its names mean nothing on another connection
            with own.showing(frame) as view:
                inputs = read_by(own, view)
            return replace(inputs, tables=inputs.tables - {Name(view.name, ("temp", "main"))})
        if hasattr(frame, "files") and hasattr(frame, "filesystem"):  # a pyarrow dataset
            return Inputs(paths=frozenset(map(os.path.abspath, frame.files)))
        return Inputs(is_complete=hasattr(frame, "shape"))

    def claim(self, name: Name) -> Name:
        for found in self.records("engine.find_schema", schema=name.schema):
            if found["is_read_only"]:
                raise InputError(f"Cannot store {name}: the database is read-only. Leave out into.")
            return Name(name.name, _qualifiers(found))
        raise InputError(f"Cannot store {name}: there is no such schema. Create it first.")

    def check_writable(self, name: Name, found: Record | None) -> None:
        if found and (ours := own_columns(found["comment"])):
            check_no_added_columns(name, super().columns(name), ours)

    def _overwrite(
        self, name: Name, select: Sql, mark: str, *, is_view: bool, found: Record | None
    ) -> None:
        found = None if is_view else found
        self.check_writable(name, found)
        refills = found and self._must_refill(found, select)
        self._has_replaced = True
        if refills:
            self.execute("engine.refill", name=name, select=select)
        else:
            self.execute("engine.replace", name=name, select=select, is_view=is_view)
        if not is_view:
            mark = with_columns(mark, super().columns(name))
        self.execute("db/mark", name=name, mark=mark, is_view=is_view)

    def _must_refill(self, table: Record, select: Sql) -> bool:
        """Replacing a table is quicker, but loses its indexes, constraints and column comments."""
        added = self.record("engine.additions", table=table)
        if not any(added.values()):
            return False
        has_same_columns = list(self.types(table["name"]).items()) == list(
            self.types(nested(select)).items()
        )
        if added["has_indexes"] and not has_same_columns:
            raise InputError(
                f"This run needs other columns in {table['name']}, which has an index or a "
                "constraint. The previous result is kept. Drop that, or change into."
            )
        return has_same_columns

    def types(self, relation: Name | Sql) -> dict[str, str]:
        columns = self.records("engine.types", select=self.sql("db/all", relation=relation))
        return {column["name"]: column["type"] for column in columns}

    def columns(self, relation: Name | Sql) -> list[Column]:
        with self._under_users_settings():
            return super().columns(relation)

    def _fill(self, table: Table, step: str, select: Sql) -> int:
        values = {"step": step, "table": table, "select": select}
        # A view or query of the user's is only ever read by being copied.
        with self._under_users_settings() if step == "db/copy" else nullcontext():
            return int(self.record("db/create_temporary", **values)["Count"])

    def frame(self, template: str, /, **values: Any) -> pd.DataFrame:
        rows = nested(self.sql(template, **values))
        types = self.types(rows)
        wide = [name for name, type in types.items() if re.match(r"DECIMAL|U?HUGEINT$", type)]
        dates = {name: _LAST_DATES[type] for name, type in types.items() if type in _LAST_DATES}
        frame = super().frame("engine.for_pandas", step=template, rows=rows, wide=wide, dates=dates)
        for name in wide:
            frame[name] = exact_numbers(frame[name])
        return frame

    def batches(self, select: Sql, size: int) -> Iterator[Any]:
        """A query's rows as Arrow batches. No other statement may run meanwhile."""
        import pyarrow

        try:
            with self._failing_as("db/copy"):
                yield from self.relation(select).to_arrow_reader(size)
        except (OSError, pyarrow.ArrowException) as error:
            raise DatabaseError(self._reason(error), "db/copy") from None

    def write_file(self, select: Sql, path: Path) -> None:
        """Parquet or CSV, by the suffix. DuckDB would put 128-bit integers in Parquet as doubles,
        so they go as decimals, or as text if they have too many digits."""
        types = {}
        for name, type in self.types(nested(select)).items():
            if _HUGE.search(type):
                decimal = Sql(_HUGE.sub("DECIMAL(38, 0)", type))
                fits = self.record("engine.fits", select=select, column=name, type=decimal)["fits"]
                types[name] = decimal if fits else Sql(_HUGE.sub("VARCHAR", type))
        exact = self.sql("engine.recast", select=select, types=types)
        self.execute("engine.write_file", select=exact, path=str(path))

    def local(self) -> DuckDB:
        return self

    def ingest(self, select: Sql) -> Table:
        if any(name in select for name in self._relations):
            return self.create("db/copy", select=select)
        return self.create("db/all", relation=nested(select))

    def extract(self, select: Sql) -> Sql:
        return select

    def relation(self, select: Sql) -> Any:
        with self._failing_as("db/relation"):
            return self.connection.sql(str(select))

    @contextmanager
    def _session(self, limits: Limits) -> Iterator[None]:
        with ExitStack() as self._cleanup:
            self._cleanup.callback(self._restore_settings)
            self._use_standard_settings()
            for setting in ("memory_limit", "threads"):
                if (value := getattr(limits, setting)) is not None:
                    self._set_for_now(setting, str(value))
            self._timeout = limits.statement_timeout
            self._cleanup.callback(setattr, self, "_timeout", None)
            self._runner = self._cleanup.enter_context(ThreadPoolExecutor(1, "ame_sql"))
            self._cleanup.callback(setattr, self, "_runner", None)
            yield

    def _use_standard_settings(self) -> None:
        state = self.record("engine.guards")
        if state["can_download"]:
            self._set_for_now("autoinstall_known_extensions", "false")
        # No estimate depends on the time zone, so it can stay where settings are locked.
        self._override(_STANDARD_SETTINGS | ({} if state["is_locked"] else {"TimeZone": "UTC"}))

    def _override(self, values: Mapping[str, str]) -> None:
        """Change settings of this connection alone, until the work ends."""
        old = self.record("engine.settings", names=list(values))
        if not (changed := {name: new for name, new in values.items() if new != old[name]}):
            return
        # This look-up is slow, and only a caller can have set something for one connection.
        local = [] if self._is_ours else self.records("engine.local_settings", names=list(changed))
        self._users_settings |= dict.fromkeys(changed) | {s["name"]: old[s["name"]] for s in local}
        self._our_settings |= changed
        self.execute("engine.set_session", values=changed)

    @contextmanager
    def _under_users_settings(self) -> Iterator[None]:
        """So that a view or query means what it does to its author."""
        theirs = {name: old for name, old in self._users_settings.items() if name in _MEANING}
        if not theirs:
            yield
            return
        try:
            self.execute("engine.set_session", values=theirs)
            yield
        finally:
            with suppress(AmeError):  # a failure may have aborted the transaction
                self.execute("engine.set_session", values=self._our_settings)

    def _restore_settings(self) -> None:
        theirs, self._users_settings, self._our_settings = self._users_settings, {}, {}
        try:
            if theirs:
                self.execute("engine.set_session", values=theirs)
        except DatabaseError as error:
            # An aborted transaction takes no SET and can only roll back, so another aborted one
            # serves the caller as well.
            if "transaction is aborted" in error.reason:
                self.execute("engine.rollback")
                self.execute("engine.set_session", values=theirs)
                self.execute("engine.begin")
                with suppress(DatabaseError):
                    self.execute("engine.abort")

    def _set_for_now(self, setting: str, value: str) -> None:
        # These settings are the whole database's, so a second connection can restore them
        # even when the transaction of the first is aborted.
        connection = self.connection.cursor()
        side = DuckDB(connection, is_ours=True)
        self._cleanup.callback(side.close)

        def current() -> Any:
            return side.record("engine.setting", setting=setting)["value"]

        def restore() -> None:
            # A size reads back cut to one decimal. RESET restores a default exactly, and the
            # middle of what was cut off restores any other size so that it reads the same.
            side.execute("engine.reset", setting=Name(setting))
            if current() != before:
                middle = re.sub(r"(\.\d) ", r"\g<1>5 ", before)
                side.execute("engine.set", setting=Name(setting), value=middle)

        before = current()
        side.execute("engine.set", setting=Name(setting), value=value)
        self._cleanup.callback(restore)

    def _send[T](self, statement: str, read: Callable[[Any], T]) -> T:
        def run() -> T:
            self.connection.execute(statement)
            return read(self.connection)

        if self._runner is None:
            return run()
        # DuckDB answers Ctrl-C only when its workers' tasks end, so this thread stays free to
        # interrupt them. An interrupt that comes before the statement starts is lost.
        running = self._runner.submit(run)
        try:
            wait([running], self._timeout)
        finally:
            while not running.done():
                self.connection.interrupt()
                wait([running], 0.05)
        return running.result()

    def execute(self, template: str, /, **values: Any) -> None:
        self._run(template, values, lambda cursor: cursor.fetchall())

    def _reason(self, error: Exception) -> str:
        if isinstance(error, duckdb.InterruptException) and self._timeout:
            return f"it ran past statement_timeout ({self._timeout:g} s)."
        return str(error).split("\n\n")[0]

    def _columns(self, cursor: Any) -> list[Column]:
        described = cursor.description
        cursor.fetchall()
        return [
            Column(name, _KINDS.get(type.id, "other"), Name(name)) for name, type, *_ in described
        ]

    def _frame(self, cursor: Any) -> pd.DataFrame:
        return cursor.df()

    def _arrays(self, cursor: Any) -> dict[str, NDArray[np.generic]]:
        return {
            name: values.astype(float).filled(np.nan) if hasattr(values, "mask") else values
            for name, values in cursor.fetchnumpy().items()
        }

    def _release(self) -> None:
        super()._release()
        self._spill = None


def kind_of_type(type: str) -> Kind:
    return _KINDS.get(type.partition("(")[0].lower(), "other")


def local_duckdb(db: Database) -> DuckDB:
    """`db.local()`, with the methods that only DuckDB has."""
    return cast(DuckDB, db.local())


class AttachedDuckDB(DuckDB):
    """An in-memory DuckDB that attaches a file, read-only, only during `work()`.

    It holds a result that is not stored. A connection to the file would lock out every writer,
    our own next run included, for as long as the result lives.
    """

    _path: Path
    _catalog: Name | None = None  # the file's, while it is attached
    _attach_error: DatabaseError | None = None

    @classmethod
    def of(cls, path: Path) -> DuckDB:
        db = cls.open()
        db._path = path
        with suppress(DatabaseError):
            db._attach()
            return db
        # This process may have the file open for writing. If not, `open` says what is wrong.
        db.close()
        return DuckDB.open(path)

    def find_all(self, names: Iterable[Name]) -> dict[Name, Record]:
        if self._attach_error:
            raise DatabaseError(f"Could not open {str(self._path)!r}: {self._attach_error.reason}")
        return super().find_all(names)

    def claim(self, name: Name) -> Name:
        raise InputError(
            f"Cannot store {name}: a match without into has its file read-only. "
            "Store the match with into first."
        )

    @contextmanager
    def _session(self, limits: Limits) -> Iterator[None]:
        self._attach_error = None
        try:
            self._attach()
        except DatabaseError as error:  # the result's own tables can be read without the file
            self._attach_error = error
        try:
            with super()._session(limits):
                yield
        finally:
            if self._catalog:
                self.execute("engine.detach", catalog=self._catalog)
                self._catalog = None

    def _attach(self) -> None:
        if not self._catalog:
            self._catalog = Name(self.record("engine.attach", path=str(self._path))["catalog"])
            self.execute("engine.use", catalog=self._catalog)


def _qualifiers(found: Record) -> tuple[str, ...]:
    """The database is left out where it can be, since its name changes with its file's."""
    is_implied = found["catalog"] == found["current"] != found["schema"]
    return (found["schema"],) if is_implied else (found["catalog"], found["schema"])


def _open_file(path: Path, write: bool) -> duckdb.DuckDBPyConnection:
    # Opening another kind of file would download its extension. All connections to a file must
    # have one configuration, so ours is used only to try the file, or to make it.
    config: dict[str, Any] = {"autoinstall_known_extensions": False}
    with _OPENING:
        if not path.exists():
            config["storage_compatibility_version"] = "v1.0.0"
        with suppress(duckdb.ConnectionException):  # this process has it open already
            duckdb.connect(path, read_only=not write, config=config).close()
        try:
            return duckdb.connect(path, read_only=not write)
        except duckdb.ConnectionException:  # it is open in the other mode
            return duckdb.connect(path, read_only=write)
