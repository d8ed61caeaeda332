"""Where a result's tables are: claiming their names, and finding, reading and dropping them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ame_sql.db import store
from ame_sql.db.connect import locally, opened, storage_of
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record, Sql, parse_name
from ame_sql.errors import DatabaseError, InputError, listing, suggestion
from ame_sql.settings import Limits
from ame_sql.settings.registry import REGISTRY
from ame_sql.store.format import LAYOUTS, Layout, read_rounds, read_run
from ame_sql.store.record import FORMAT_VERSION, Run, Summaries

_ORDER = {
    "units": ["unit_id"],
    "scores": ["unit_id"],
    "value": ["position"],
    "groups": ["group_id"],
    "members": ["group_id", "unit_id"],
    "iterations": ["iteration"],
    "effects": ["position"],
    "balance": ["position"],
    "by_period": ["position"],
    "by_cohort": ["position"],
}


@dataclass
class ResultTables:
    """A stored result connects for each read, so it holds no lock or connection in between.
    Any other lives in temporary tables of a connection that it holds until it is closed."""

    names: Mapping[str, Name]
    run_id: str
    target: Any = field(default=None, repr=False)  # it may hold a password
    held: Database | None = None
    limits: Limits | None = None
    is_closed: bool = False

    @property
    def prefix(self) -> str | None:
        run = self.names["run"]
        return None if self.held else str(Name(run.name.removesuffix("_run"), run.schema))

    @contextmanager
    def open(self, *, write: bool = False) -> Iterator[Database]:
        """One snapshot of this very run's tables."""
        if self.is_closed:
            raise InputError("This result is closed. Store a result with into, to load it later.")
        with ExitStack() as stack:
            db = self.held or stack.enter_context(opened(self.target, write=write))
            stack.enter_context(db.work(self.limits))
            stack.enter_context(db.atomic())
            if not self.held:
                self.check_current(db)
            yield db
            if not self.held and not db.has_snapshot:
                self.check_current(db)

    def ordered(self, db: Database, table: str) -> Sql:
        """A query for one table in its fixed order."""
        columns = {column.name: column for column in db.columns(self.names[table])}
        order = [columns[column] for column in _ORDER.get(table, ())]
        return db.sql("result/read", table=self.names[table], columns=list(columns), order=order)

    def close(self) -> None:
        if self.held and not self.is_closed:
            self.is_closed = True
            self.held.close()

    def check_current(self, db: Database) -> None:
        run = self.names["run"]
        found = db.find(run) and db.records("result/read", table=run, columns=["run_id"], order=[])
        if found != [{"run_id": self.run_id}]:
            raise DatabaseError(f"{self.prefix} has since been replaced or dropped. Load it again.")
        db.hold(self.names.values())


class DraftTables(ResultTables):
    """A result that is not published: scratch tables of the work that is under way."""

    @contextmanager
    def open(self, *, write: bool = False) -> Iterator[Database]:
        assert self.held
        yield self.held


@dataclass(frozen=True)
class Finished[R: Run]:
    """A run with its tables. A policy that was not stored has none in any database."""

    run: R
    summaries: Summaries
    tables: ResultTables | None
    target: Any = field(default=None, repr=False)  # the database; it may hold a password
    frame: Any = None  # a source that must be given, since its name would not find it again

    @property
    def prefix(self) -> str | None:
        return self.tables.prefix if self.tables else None

    @property
    def storage(self) -> ResultTables:
        """The tables of a match or of scores."""
        assert self.tables
        return self.tables


def claim(db: Database, into: str, layout: Layout) -> Name:
    """The prefix for a result's tables. One kind of result never replaces another."""
    prefix = store.claim(db, into, layout.tables)
    if (found := _layout_at(db, prefix)) and found != layout:
        raise InputError(
            f"into: {prefix} holds {found.called}, not {layout.called}. "
            "Choose another name, or drop it first."
        )
    return prefix


def is_rerun(db: Database, prefix: Name, run: Run) -> bool:
    """Was the result under this prefix made from the same sources?"""
    found = db.find(store.table_of(prefix, "run"))
    rows = db.records("db/all", relation=found["name"]) if found else []
    return any(map(run.repeats, rows))


def load(prefix: str, db: Any, frame: Any) -> Finished[Run]:
    target = storage_of(db)
    with opened(target) as database, database.work(), database.atomic():
        layout, names = _find(database, prefix)
        row = _run_row(database, prefix, names, layout)
        tables = ResultTables(names, row["run_id"], target)
        summaries = {
            name: [
                dict.fromkeys(columns) | stored  # an earlier format has fewer columns
                for stored in database.records("db/copy", select=tables.ordered(database, name))
            ]
            for name, columns in layout.columns.items()
            if name != "run"
        }
        tables.check_current(database)
    run = read_run(row, read_rounds(summaries.get("iterations", ())))
    if run.settings.get("compute") == "local":
        tables.target = locally(target)
    return Finished(run, summaries, tables, tables.target, frame)


def exists(prefix: str, db: Any) -> bool:
    """Is a result stored where a run with this `into` would put it?"""
    target = storage_of(db)
    if isinstance(target, Path) and not target.exists():
        return False
    with opened(target) as database, database.work():
        return _layout_at(database, parse_name(prefix, fold=True)) is not None


def drop(prefix: str, db: Any) -> None:
    with opened(storage_of(db), write=True) as database, database.work():
        _, names = _find(database, prefix)
        database.remove(store.claim(database, prefix, names), names.values())


def _find(db: Database, prefix: str) -> tuple[Layout, dict[str, Name]]:
    """Those of a prefix's tables that exist: of a match, unless its run says otherwise."""
    spellings = parse_name(prefix, fold=True), parse_name(prefix)
    layout = next(filter(None, (_layout_at(db, name) for name in spellings)), LAYOUTS["match"])
    for name in spellings:
        tables: dict[str, Name] = {}
        for table in layout.tables:
            if found := db.find(store.table_of(name, table)):
                tables[table] = found["name"]
                name = Name(name.name, found["name"].schema)  # the search path may hold two results
        if tables:
            return layout, tables
    runs = (t for t in db.table_names() if t["name"].endswith("_run"))
    known = [f"{run['schema']}.{run['name'].removesuffix('_run')}" for run in runs]
    raise InputError(f"There is no stored result {prefix!r}. {suggestion(prefix, known)}".strip())


def _layout_at(db: Database, prefix: Name) -> Layout | None:
    run = db.find(store.table_of(prefix, "run"))
    if run and "method" in (column.name for column in db.columns(run["name"])):
        for row in db.records("result/read", table=run["name"], columns=["method"], order=[]):
            method = REGISTRY.get(row["method"])
            return LAYOUTS.get(method.kind if method else "match")
    return None


def _run_row(db: Database, prefix: str, tables: Mapping[str, Name], layout: Layout) -> Record:
    runs = []
    if "run" in tables and "format_version" in (c.name for c in db.columns(tables["run"])):
        runs = db.records("result/read", table=tables["run"], columns=[], order=[])
        if not runs:
            raise InputError(
                f"{prefix!r} is being written, or its run was cut short. Run it again."
            )
    if len(runs) != 1:
        raise InputError(f"The tables under {prefix!r} are not a result of ame_sql.")
    if runs[0]["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{prefix!r} is in format version {runs[0]['format_version']}, and this ame_sql reads "
            f"up to {FORMAT_VERSION}. Upgrade ame_sql."
        )
    if lost := [table for table in layout.tables if table not in tables]:
        raise InputError(f"{prefix!r} has lost its table(s) {listing(lost)}. Run the match again.")
    return runs[0]
