"""Where a result's tables are, and how to reach them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from ame_sql.db import store
from ame_sql.db.connect import opened
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record, parse_name
from ame_sql.errors import DatabaseError, InputError, listing, suggestion
from ame_sql.settings import Limits
from ame_sql.store.layout import FORMAT_VERSION, TABLES


@dataclass
class Home:
    """A stored result connects for each read, so it holds no lock or connection in between.
    Any other lives in temporary tables of a connection that it holds until it is closed."""

    tables: Mapping[str, Name]
    run_id: str
    target: Any = field(default=None, repr=False)  # it may hold a password
    held: Database | None = None
    limits: Limits | None = None
    is_closed: bool = False

    @property
    def prefix(self) -> str | None:
        run = self.tables["run"]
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
                db.hold(self.tables.values())
            yield db
            if not self.held and not db.has_snapshot:
                self.check_current(db)

    def close(self) -> None:
        if self.held and not self.is_closed:
            self.is_closed = True
            self.held.close()

    def check_current(self, db: Database) -> None:
        run = self.tables["run"]
        found = db.find(run) and db.records("result/read", table=run, columns=["run_id"], order=[])
        if found != [{"run_id": self.run_id}]:
            raise DatabaseError(f"{self.prefix} has since been replaced or dropped. Load it again.")


def find_tables(db: Database, prefix: str, wanted: Sequence[str] = TABLES) -> dict[str, Name]:
    """Those of a prefix's tables that exist."""
    for name in (parse_name(prefix, fold=True), parse_name(prefix)):
        tables: dict[str, Name] = {}
        for table in wanted:
            if found := db.find(store.table_of(name, table)):
                tables[table] = found["name"]
                name = Name(name.name, found["name"].schema)  # the search path may hold two results
        if tables:
            return tables
    runs = (t for t in db.table_names() if t["name"].endswith("_run"))
    known = [f"{run['schema']}.{run['name'].removesuffix('_run')}" for run in runs]
    raise InputError(f"There is no stored result {prefix!r}. {suggestion(prefix, known)}".strip())


def read_run(
    db: Database, prefix: str, tables: Mapping[str, Name], wanted: Sequence[str] = TABLES
) -> Record:
    runs = []
    if "run" in tables and "format_version" in (c.name for c in db.columns(tables["run"])):
        runs = db.records("result/read", table=tables["run"], columns=[], order=[])
    if len(runs) != 1:
        raise InputError(f"The tables under {prefix!r} are not a result of ame_sql.")
    if runs[0]["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{prefix!r} is in format version {runs[0]['format_version']}, and this ame_sql reads "
            f"up to {FORMAT_VERSION}. Upgrade ame_sql."
        )
    if lost := [table for table in wanted if table not in tables]:
        raise InputError(f"{prefix!r} has lost its table(s) {listing(lost)}. Run the match again.")
    return runs[0]
