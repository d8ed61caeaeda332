"""What the algorithms ask of any engine: run a template, and keep scratch tables."""

import json
import logging
import re
import secrets
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from decimal import Decimal
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ame_sql.db.templates import Dialect
from ame_sql.db.values import Column, Inputs, Name, Record, Sql, Table, nested
from ame_sql.errors import AmeError, DatabaseError, InputError, listing
from ame_sql.settings import Limits

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("ame_sql.sql")

MARK = "Made by ame_sql, which may replace it."
# A table stored on its own may have the name of a result's table. Neither replaces the other.
LONE_MARK = "Made by ame_sql on its own, and replaced if it is made again."
_OWN_COLUMNS = re.compile(r' Its columns: (\[(?:"(?:[^"\\]|\\.)*",? ?)*\])')  # in a table's comment


class Database(ABC):
    """A connection to an engine. Statements run inside `work()`."""

    dialect: ClassVar[Dialect]
    driver_errors: ClassVar[tuple[type[Exception], ...]]
    has_snapshot = True  # do the statements of `atomic()` all see the same rows?
    reads_files = True  # may a query or view read the files of this machine?
    reads_parquet = False  # at paths of its own, which `local()` may not reach

    def __init__(self, release: Callable[[], object]) -> None:
        self._on_release = release
        self._token = secrets.token_hex(6)
        self._serial = count(1)
        self._scratch: list[Table] = []
        self._kept: list[Table] = []

    # Statements

    def sql(self, template: str, /, **values: Any) -> Sql:
        return self.dialect.render(template, **values)

    def execute(self, template: str, /, **values: Any) -> None:
        self._run(template, values, lambda cursor: None)

    def records(self, template: str, /, **values: Any) -> list[Record]:
        return self._run(template, values, self._records)

    def record(self, template: str, /, **values: Any) -> Record:
        (only,) = self.records(template, **values)
        return only

    def arrays(self, template: str, /, **values: Any) -> dict[str, NDArray[Any]]:
        """Numeric columns; NULL comes back as NaN."""
        return self._run(template, values, self._arrays)

    def frame(self, template: str, /, **values: Any) -> pd.DataFrame:
        return self._run(template, values, self._frame)

    def columns(self, relation: Name | Sql) -> list[Column]:
        return self._run("db/describe", {"relation": relation}, self._columns)

    def _run[T](self, template: str, values: Mapping[str, Any], read: Callable[[Any], T]) -> T:
        statement = str(self.sql(template, **values))
        started = time.perf_counter()
        step = values.get("step", template)
        try:
            with self._failing_as(step):
                return self._send(statement, read)
        finally:
            if log.isEnabledFor(logging.DEBUG):
                seconds = time.perf_counter() - started
                log.debug("-- %s: %.3f s\n%s;", step, seconds, statement)

    @contextmanager
    def _failing_as(self, step: str) -> Iterator[None]:
        try:
            yield
        except self.driver_errors as error:
            raise DatabaseError(self._reason(error), step) from None

    # Scratch tables

    def create(self, template: str, /, *, shape: str = "", **values: Any) -> Table:
        """A scratch table of a template's rows. Those of one `shape` have the same columns."""
        table = self._new_table(template, shape)
        self._scratch.append(table)
        return replace(table, rows=self._fill(table, template, self.sql(template, **values)))

    def insert(self, table: Table, template: str, /, **values: Any) -> None:
        self.execute("db/insert", step=template, table=table, select=self.sql(template, **values))

    def keep(self, step: str, select: Sql) -> Table:
        """A temporary table that outlives `work()`, until `close()`."""
        table = self._new_table(step, temporary=True)
        self._scratch.append(table)
        self._fill(table, step, select)
        self._kept.append(table)
        return table

    def keep_rows(self, step: str, select: Sql) -> Table:
        """Create a view of scratch tables, and keep them until `close()`."""
        read = [table for table in self._scratch if self.dialect.path(table) in select]
        view = replace(self._new_table(step, temporary=True), is_view=True)
        self._scratch.append(view)
        self.execute("engine.temporary_view", step=step, view=view, select=select)
        self._kept += [view, *(table for table in read if table not in self._kept)]
        return view

    def discard(self, table: Table) -> None:
        self._drop([table])
        self._scratch.remove(table)

    def _new_table(self, step: str, shape: str = "", *, temporary: bool = False) -> Table:
        name = f"_ame_{self._token}_{next(self._serial)}_{step.rpartition('/')[2]}"
        schema = () if temporary else self._scratch_schema()
        return Table(name, schema, shape=shape)

    def _scratch_schema(self) -> tuple[str, ...]:
        return ()

    # Stored tables

    def find_all(self, names: Iterable[Name]) -> dict[Name, Record]:
        """As `find`, for those that exist. An engine may ask its catalog for all at once."""
        return {name: found for name in names if (found := self.find(name))}

    def find_ours(self, names: Iterable[Name], mark: str) -> dict[Name, Record]:
        """As `find_all`, but refuses a table that ame_sql did not make for this purpose."""
        found = self.find_all(names)
        for name, table in found.items():
            if mark not in (comment := table["comment"] or ""):
                is_ours = "ame_sql" in comment
                maker = "made by ame_sql for another purpose" if is_ours else "not made by ame_sql"
                raise InputError(
                    f"{name} exists and was {maker}, so it is left alone. "
                    "Choose another name for into."
                )
        return found

    def publish(self, prefix: Name, names: Mapping[str, Name], selects: Mapping[str, Sql]) -> None:
        """Make or refill the tables of a result, all at once."""
        self._store({name: selects[table] for table, name in names.items()}, MARK, is_view=False)

    def replace(self, name: Name, select: Sql, *, is_view: bool = False) -> None:
        """Make or refill a table or view that stands on its own."""
        self._store({name: select}, LONE_MARK, is_view=is_view)

    def append(self, name: Name, select: Sql, mark: str) -> None:
        """Add rows to a table, which is made if need be. An older one may lack some columns."""
        if not (found := self.find(name)):
            self._store({name: select}, mark, is_view=False)
            return
        present = {column.name for column in self.columns(found["name"])}
        shared = {c.ref: c.ref for c in self._columns_of_ours(select) if c.name in present}
        self.add(name, self.sql("data/source", relation=nested(select), aliases=shared))

    def add(self, name: Name, select: Sql) -> None:
        self.execute("db/add", name=name, columns=self._columns_of_ours(select), select=select)

    def _columns_of_ours(self, select: Sql) -> list[Column]:
        """`columns` would take the query for a user's, to be run under the user's settings."""
        return self._run("db/describe", {"relation": nested(select)}, self._columns)

    def remove(self, prefix: Name, names: Iterable[Name]) -> None:
        """Drop the tables of a result, so that no reader finds only some of them."""
        with self.atomic():
            for name in self.find_ours(names, MARK):
                self.execute("db/drop", tables=[name])

    def _store(self, selects: Mapping[Name, Sql], mark: str, *, is_view: bool) -> None:
        with self.atomic():
            found = self.find_ours(selects, mark)
            for name, old in found.items():
                if old["is_table"] == is_view:
                    kind = "view" if is_view else "table"
                    raise InputError(f"{name} exists and is not a {kind}. Drop it, or change into.")
            for name, select in selects.items():
                self._overwrite(name, select, mark, is_view=is_view, found=found.get(name))

    # Lifetime

    @contextmanager
    def work(self, limits: Limits | None = None) -> Iterator[None]:
        """One piece of work: its scratch tables and settings end with it, however it ends."""
        kept_before, limits = len(self._kept), limits or Limits()
        try:
            with (
                _native_threads(limits.threads),
                self._failing_as("db/transaction"),
                self._session(limits),
            ):
                yield
                self._drop([table for table in self._scratch if table not in self._kept])
        except BaseException:
            del self._kept[kept_before:]
            with suppress(AmeError):
                self._drop_after_failure(self._scratch)
            raise
        finally:
            self._scratch = []

    def close(self) -> None:
        """Drop the kept tables, and close the connection if it is ours."""
        kept, self._kept = self._kept, []
        with suppress(AmeError):  # a lost connection has taken its tables with it
            if kept:
                with self.work():
                    self._drop(sorted(kept, key=lambda table: not table.is_view))
        self._release()

    def _drop(self, tables: list[Table]) -> None:
        if tables:
            self.execute("db/drop", tables=tables)

    def _drop_after_failure(self, tables: list[Table]) -> None:
        self._drop(tables)

    # What each engine supplies

    def atomic(self) -> AbstractContextManager[None]:
        """Statements that read one snapshot and commit together, if a piece of work does not."""
        return nullcontext()

    @abstractmethod
    def find(self, name: Name) -> Record | None:
        """A table or view as `name`, `is_table`, `comment` and `primary_key`, if it exists.

        The key is a list of column names, or None."""

    @abstractmethod
    def claim(self, name: Name) -> Name:
        """Check that tables can be made under this name, hold it, and give it its schema."""

    @abstractmethod
    def local(self) -> Database:
        """A DuckDB that can read files and frames for this database."""

    @abstractmethod
    def ingest(self, select: Sql) -> Table:
        """Copy a query of `local()` into a scratch table."""

    @abstractmethod
    def extract(self, select: Sql) -> Sql:
        """A query of this database as one of `local()`, with the same rows in the same order."""

    def inputs_of(self, relation: Name | Sql) -> Inputs:
        """What a table, view or bracketed query reads, itself included, through any views."""
        return Inputs(is_complete=False)

    def inputs_of_frame(self, frame: Any) -> Inputs:
        """What a frame reads when it is scanned: nothing, unless it is lazy."""
        return replace(self.local().inputs_of_frame(frame), tables=frozenset())

    def table_names(self) -> list[Record]:
        """The `schema` and `name` of the tables and views that a user may have meant."""
        return self.records("engine.table_names")

    def adopt(self, source: Any) -> Name | None:
        """A frame of the engine's own kind, as a relation."""
        return None

    def read_parquet(self, paths: Sequence[str], folder: str | None) -> Name:
        """Only if it `reads_parquet`. `folder` is the one above the paths' partitions, if any."""
        raise NotImplementedError

    def relation(self, select: Sql) -> Any:
        """A query as a lazy relation of this connection."""
        raise InputError("A relation needs a result in DuckDB. Use export, or the stored tables.")

    def check_scratch(self) -> None:
        """Raise unless scratch tables can be made."""
        self._scratch_schema()

    def check_writable(self, name: Name, found: Record | None) -> None:  # noqa: B027
        """Raise unless a table under a claimed name can be made, or refilled if it was `found`."""

    def hold(self, names: Iterable[Name]) -> None:  # noqa: B027
        """Keep these tables as the snapshot has them, or raise if it is too late for that."""

    def check_temporary_tables(self) -> None:  # noqa: B027
        """Raise unless a result can live in temporary tables of this connection."""

    @abstractmethod
    def _session(self, limits: Limits) -> AbstractContextManager[None]: ...

    @abstractmethod
    def _fill(self, table: Table, step: str, select: Sql) -> int:
        """Make a scratch table, and count its rows."""

    @abstractmethod
    def _overwrite(
        self, name: Name, select: Sql, mark: str, *, is_view: bool, found: Record | None
    ) -> None:
        """Give a stored table these rows and this mark. Views on it survive."""

    @abstractmethod
    def _send[T](self, statement: str, read: Callable[[Any], T]) -> T:
        """Run a statement, and read its cursor."""

    @abstractmethod
    def _reason(self, error: Exception) -> str: ...

    def _records(self, cursor: Any) -> list[Record]:
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    @abstractmethod
    def _columns(self, cursor: Any) -> list[Column]: ...

    @abstractmethod
    def _frame(self, cursor: Any) -> pd.DataFrame: ...

    @abstractmethod
    def _arrays(self, cursor: Any) -> dict[str, NDArray[np.generic]]: ...

    def _release(self) -> None:
        self._on_release()


def with_columns(comment: str, columns: Iterable[Column]) -> str:
    """A table's comment lists its columns, so that the next run can tell the user's from ours."""
    return f"{_OWN_COLUMNS.sub('', comment)} Its columns: {json.dumps([c.name for c in columns])}"


def own_columns(comment: str) -> list[str]:
    return json.loads(listed[1]) if (listed := _OWN_COLUMNS.search(comment)) else []


def check_no_added_columns(table: Name, columns: Iterable[Column], ours: Sequence[str]) -> None:
    if added := [column.name for column in columns if column.name not in ours]:
        raise InputError(
            f"{table} has columns that ame_sql did not make, and a new run would lose them: "
            f"{listing(added)}. Move them to a table of your own, or change into."
        )


def exact_numbers(values: pd.Series) -> pd.Series:
    """Decimals or their texts: as floats if those hold every digit, else as Python's numbers."""
    import pandas as pd

    texts = values.astype("string")
    floats = texts.astype(float)
    is_large = (floats.abs() >= 2**53) & ~texts.str.endswith("Infinity")
    digits = texts.str.replace(r"\.|E.*", "", regex=True).str.strip("-0").str.len()
    if not ((digits > sys.float_info.dig) | is_large).any():
        return floats
    numbers = [Decimal(text) if isinstance(text, str) else None for text in texts]
    if texts.str.contains(r"\.|E-").any():
        return pd.Series(numbers, dtype=object)
    return pd.Series(
        [x if x is None or not x.is_finite() else int(x) for x in numbers], dtype=object
    )


def _native_threads(most: int | None) -> Any:
    """Bound the numeric libraries that are loaded. BLAS gets one thread: the matrices are small,
    and on a busy machine its threads stall for seconds."""
    return threadpool_limits({"blas": 1, "openmp": most})
