"""DuckDB: in memory, in a file, or on the caller's connection."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

import duckdb
import numpy as np
from numpy.typing import NDArray

from ame_sql.db.database import Database, T
from ame_sql.db.folders import Folder
from ame_sql.db.lineage import read_by
from ame_sql.db.templates import Dialect
from ame_sql.db.values import Array, Column, Inputs, Name, Record, Sql, Table, kinds_by_type
from ame_sql.errors import AmeError, DatabaseError, InputError
from ame_sql.settings import Limits

if TYPE_CHECKING:
    import pandas as pd

_KINDS = kinds_by_type(
    boolean="boolean",
    integer="tinyint,smallint,integer,bigint,utinyint,usmallint,uinteger",
    float="float,double",
    decimal="decimal,ubigint,hugeint,uhugeint",
    time="date,time,timestamp,timestamp_s,timestamp_ms,timestamp_ns",
    instant="timestamp with time zone",
    text="varchar,enum",
)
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
        super().close()

    def register(self, rows: Any) -> Name:
        """Show a frame or relation to SQL until the work ends."""
        name = self._new_table("frame").name
        try:
            try:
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
        setting = Name("pandas_analyze_sample")  # this connection's own, unlike the limits
        before = self.record("engine.setting", setting=setting.name)["value"]

        def restore() -> None:
            with suppress(AmeError):  # the caller's transaction may have been aborted
                self.execute("engine.set", setting=setting, value=before)

        self.execute("engine.set", setting=setting, value=str(2**31 - 1))
        self._cleanup.callback(restore)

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
        for found in self.records("engine.find", name=name):
            return found | {"name": Name(found["name"], _qualifiers(found))}
        return None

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

    def _overwrite(
        self, name: Name, select: Sql, mark: str, *, is_view: bool, exists: bool
    ) -> None:
        self._has_replaced = True
        self.execute("engine.replace", name=name, select=select, is_view=is_view)
        self.execute("db/mark", name=name, mark=mark, is_view=is_view)

    def _fill(self, table: Table, step: str, select: Sql) -> int:
        values = {"step": step, "table": table, "select": select}
        return int(self.record("db/create_temporary", **values)["Count"])

    def local(self) -> DuckDB:
        return self

    def ingest(self, select: Sql) -> Table:
        return self.create("db/copy", select=select)

    def extract(self, select: Sql) -> Sql:
        return select

    def relation(self, select: Sql) -> Any:
        with self._failing_as("db/relation"):
            return self.connection.sql(str(select))

    @contextmanager
    def _session(self, limits: Limits) -> Iterator[None]:
        with ExitStack() as self._cleanup:
            for setting in ("memory_limit", "threads"):
                if (value := getattr(limits, setting)) is not None:
                    self._set_for_now(setting, str(value))
            self._timeout = limits.statement_timeout
            self._cleanup.callback(setattr, self, "_timeout", None)
            self._runner = self._cleanup.enter_context(ThreadPoolExecutor(1, "ame_sql"))
            self._cleanup.callback(setattr, self, "_runner", None)
            yield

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

    def _send(self, statement: str, read: Callable[[Any], T]) -> T:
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


def _qualifiers(found: Record) -> tuple[str, ...]:
    """The database is left out where it can be, since its name changes with its file's."""
    is_implied = found["catalog"] == found["current"] != found["schema"]
    return (found["schema"],) if is_implied else (found["catalog"], found["schema"])


def _open_file(path: Path, write: bool) -> duckdb.DuckDBPyConnection:
    try:
        return duckdb.connect(path, read_only=not write)
    except duckdb.ConnectionException:  # this process has it open already, in the other mode
        return duckdb.connect(path, read_only=write)
