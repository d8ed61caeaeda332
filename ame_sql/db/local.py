"""compute="local": an embedded DuckDB does all the work, on rows that a warehouse supplies."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any, Protocol, Self

from ame_sql.db.database import MARK
from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Column, Field, Inputs, Name, Record, Sql, Table
from ame_sql.errors import InputError
from ame_sql.settings import Limits

log = logging.getLogger("ame_sql.progress")

_MEMORY = "1GB"  # unless memory_limit is given; the rest spills to disk
_MOST_DIGITS = 38


class Warehouse(Protocol):
    """One transaction with a database that only supplies and keeps tables.
    The methods without a docstring are those of `Database`."""

    def find(self, name: Name) -> Record | None: ...
    def table_names(self) -> list[Record]: ...
    def inputs_of(self, relation: Name | Sql) -> Inputs: ...
    def claim(self, name: Name) -> Name: ...
    def check_writable(self, name: Name, found: Record | None) -> None: ...
    def remove(self, prefix: Name, names: Iterable[Name]) -> None: ...

    def extend(self, name: Name, select: Sql) -> None:
        """Add the rows of a query of the DuckDB to a table that has its columns."""

    def fields(self, relation: Name | Sql) -> list[Field]:
        """The columns of a table, view or bracketed query."""

    def size(self, relation: Name | Sql) -> int | None:
        """About how many rows it has, if that is cheap to learn."""

    def read(
        self, relation: Name | Sql, fields: Sequence[Field], most: int | None
    ) -> Generator[Sql]:
        """Up to `most` rows, from one statement, as a query of the DuckDB for each batch."""

    def write(self, selects: Mapping[Name, Sql], mark: str) -> None:
        """Make or refill tables from queries of the DuckDB. The last has rows only if all do."""


Visit = Callable[[DuckDB, Limits], AbstractContextManager[Warehouse]]


class LocalDuckDB(DuckDB):
    """Its names are the warehouse's. A source's columns are copied by `fetch`; any other table
    that was found is copied when a statement first names it."""

    has_snapshot = False
    reads_files = False
    _visit: Visit

    def __init__(self, connection: Any, *, is_ours: bool = False) -> None:
        super().__init__(connection, is_ours=is_ours)
        self._limits, self._visiting = Limits(), ExitStack()
        self._visited: Warehouse | None = None
        self._has_claim = False
        self._fields: dict[Name | Sql, list[Field]] = {}
        self._is_copied: dict[Name, bool] = {}  # of each table that was found

    @classmethod
    def beside(cls, visit: Visit) -> Self:
        db = cls.open()
        db._visit = visit
        db.execute("engine.set", setting=Name("memory_limit"), value=_MEMORY)
        return db

    @property
    def _warehouse(self) -> Warehouse:
        if self._visited is None:
            limits = Limits(statement_timeout=self._limits.statement_timeout)
            self._visited = self._visiting.enter_context(self._visit(self, limits))
            self._visiting.callback(setattr, self, "_visited", None)
        return self._visited

    @contextmanager
    def _session(self, limits: Limits) -> Iterator[None]:
        self._limits, self._has_claim, self._fields, self._is_copied = limits, False, {}, {}
        with super()._session(limits), self._visiting:
            yield

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """The warehouse commits when the work ends."""
        yield

    # Reading

    def find_all(self, names: Iterable[Name]) -> dict[Name, Record]:
        found = {name: table for name in names if (table := self._warehouse.find(name))}
        self.hold(table["name"] for table in found.values())
        return found

    def table_names(self) -> list[Record]:
        return self._warehouse.table_names()

    def inputs_of(self, relation: Name | Sql) -> Inputs:
        return self._warehouse.inputs_of(relation)

    def hold(self, names: Iterable[Name]) -> None:
        self._is_copied |= dict.fromkeys(names, False)

    def columns(self, relation: Name | Sql) -> list[Column]:
        if relation not in self._is_copied:
            return super().columns(relation)
        return [field.column for field in self.fields(relation)]

    def fields(self, relation: Name | Sql) -> list[Field]:
        if relation not in self._fields:
            self._fields[relation] = self._warehouse.fields(relation)
        return self._fields[relation]

    def fetch(self, relation: Name | Sql, columns: Mapping[Name, Name], most: int | None) -> Table:
        """Copy some columns of a source, which `columns` gives by their aliases."""
        fields = {field.column.ref: field for field in self.fields(relation)}
        wanted = {alias: fields[name] for alias, name in columns.items()}
        table = self._copy(relation, wanted, most, None if most else self._warehouse.size(relation))
        if not self._has_claim:  # a standby ends a transaction that holds up its replay
            self._visiting.close()
        if most is None:
            log.info("Copied %s rows from the database", f"{table.rows:,}")
        return table

    def _copy(
        self,
        relation: Name | Sql,
        fields: Mapping[Name, Field],
        most: int | None = None,
        size: int | None = None,
    ) -> Table:
        types = {
            alias: Sql("VARCHAR" if f.type == "DECIMAL" else f.type) for alias, f in fields.items()
        }
        table, rows = self.create("local/blank", types=types), 0
        with closing(self._warehouse.read(relation, list(fields.values()), most)) as batches:
            for batch in batches:
                if rows:
                    _report(rows, size)
                rows += self.record("db/insert", table=table, select=batch)["Count"]
        for alias, field in fields.items():
            if field.type == "DECIMAL":
                self._size_decimal(table, alias, field.name)
        return replace(table, rows=rows)

    def _size_decimal(self, table: Table, column: Name, name: str) -> None:
        """Give a column of decimals' texts a type that holds every digit, if DuckDB has one."""
        shape = self.record("local/digits", table=table, column=column)
        digits = shape["whole"] + shape["scale"]
        if digits > _MOST_DIGITS and not shape["scale"]:
            raise InputError(f"{name!r} has numbers of over 38 digits. Cast it to text in a query.")
        fits = digits <= _MOST_DIGITS and not shape["has_infinity"]
        type = f"DECIMAL({max(digits, 18)}, {shape['scale']})" if fits else "DOUBLE"
        self.execute("local/retype", table=table, column=column, type=Sql(type))

    def _send[T](self, statement: str, read: Callable[[Any], T]) -> T:
        self._copy_tables_of(statement)
        return super()._send(statement, read)

    def _copy_tables_of(self, statement: str) -> None:
        for name, is_copied in list(self._is_copied.items()):
            if not is_copied and self.dialect.path(name) in statement:
                self._is_copied[name] = True
                table = self._copy(name, {field.column.ref: field for field in self.fields(name)})
                self.execute("local/mirror", name=name, table=table)

    # Writing

    def claim(self, name: Name) -> Name:
        self._has_claim = True
        return self._warehouse.claim(name)

    def check_writable(self, name: Name, found: Record | None) -> None:
        self._warehouse.check_writable(name, found)

    def publish(self, prefix: Name, names: Mapping[str, Name], selects: Mapping[str, Sql]) -> None:
        order = sorted(names, key=lambda table: table == "run")
        self._store({names[table]: selects[table] for table in order}, MARK, is_view=False)

    def remove(self, prefix: Name, names: Iterable[Name]) -> None:
        ours = self.find_ours(names, MARK)
        self._warehouse.remove(prefix, sorted(ours, key=lambda n: not n.name.endswith("_run")))

    def add(self, name: Name, select: Sql) -> None:
        self._copy_tables_of(select)
        self._warehouse.extend(name, select)

    def _store(self, selects: Mapping[Name, Sql], mark: str, *, is_view: bool) -> None:
        if is_view:
            raise InputError("With compute='local' only tables are stored. Leave out view.")
        self._copy_tables_of("\n".join(selects.values()))  # before any of them is emptied
        found = self.find_ours(selects, mark)
        for name in selects:
            self.check_writable(name, found.get(name))
        log.info("Storing the result in the database")
        self._warehouse.write(selects, mark)
        self._fields.clear()


def _report(rows: int, size: int | None) -> None:
    """`size` may be an estimate, so the copy can outrun it."""
    if size and rows < size:
        log.info(
            "Copying: %s of about %s rows", f"{rows:,}", f"{size:,}", extra={"share": rows / size}
        )
    else:
        log.info("Copying: %s rows", f"{rows:,}")
