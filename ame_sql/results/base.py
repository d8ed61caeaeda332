"""What every result shares: its run, its small tables, and the ways out as frames and files."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ame_sql.db.database import Database
from ame_sql.db.values import Record, Sql, free_names
from ame_sql.errors import InputError
from ame_sql.report.plots.kinds import FORMATS, check_matplotlib
from ame_sql.runner.life_cycle import guard_of
from ame_sql.settings.common import FileFormat
from ame_sql.sources.guard import Guard
from ame_sql.store import export
from ame_sql.store.format import LAYOUTS, as_record, select_rows, write_run
from ame_sql.store.record import Run
from ame_sql.store.tables import Finished

if TYPE_CHECKING:
    import pandas as pd

    from ame_sql.report.plots.canvas import Plot

FilePath = str | os.PathLike[str]


class _OtherKindError(InputError, AttributeError):
    """Something was asked of a result that only another kind of result has."""


class BaseResult[R: Run](ABC):
    def __init__(self, finished: Finished[R]) -> None:
        self._finished, self._run = finished, finished.run
        self._layout = LAYOUTS[finished.run.kind]

    def run(self) -> pd.DataFrame:
        """The settings, source and times of the run."""
        return self._summary("run")

    def export(self, dir: FilePath, format: FileFormat = "parquet") -> list[Path]:
        """Write each table to a folder, as "parquet" or "csv". Returns the files."""
        paths = export.check_folder(dir, format, self._guard, self._layout.public, self._run)
        tables = self._finished.tables
        with tables.open() if tables and self._run.kind != "policy" else export.scratch() as db:
            export.write(db, {path: self._select(db, name) for name, path in paths.items()})
        return list(paths.values())

    def to_dict(self) -> Record:
        """The run and its small tables, as values that JSON can hold."""
        run = {n: v for n, v in as_record(self._run).items() if n in self._layout.shown("run")}
        if self._run.kind != "match":
            run |= run.pop("details")
        tables = {
            name: [jsonable({c: row.get(c) for c in self._layout.shown(name)}) for row in rows]
            for name, rows in self._finished.summaries.items()
        }
        return dict(json.loads(json.dumps(run))) | {"into": self._finished.prefix} | tables

    def close(self) -> None:
        """Drop the tables of a result that was not stored."""
        if self._finished.tables:
            self._finished.tables.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @abstractmethod
    def __str__(self) -> str: ...

    def __repr__(self) -> str:
        return str(self)

    if not TYPE_CHECKING:  # a command may be given the prefix of the wrong kind

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            offered = ", ".join(n for n in dir(type(self)) if not n.startswith("_"))
            raise _OtherKindError(f"There is no {name} on {self._layout.called}. Use {offered}.")

    @cached_property
    def _guard(self) -> Guard:
        return guard_of(self._finished)

    def _rows(self, table: str) -> Sequence[Record]:
        return [write_run(self._run)] if table == "run" else self._finished.summaries[table]

    def _summary(self, table: str) -> pd.DataFrame:
        return typed(self._layout.shown(table), self._rows(table))

    def _frame(self, table: str) -> pd.DataFrame:
        with self._finished.storage.open() as db:
            return db.frame("db/copy", select=self._select(db, table))

    def _select(self, db: Database, table: str) -> Sql:
        """The rows and columns that users are shown of a table."""
        if table in self._layout.columns:
            return select_rows(db, self._layout.shown(table), self._rows(table))
        return self._finished.storage.ordered(db, table)


def typed(columns: Mapping[str, type], rows: Iterable[Record]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=list(columns))
    return frame.astype({name: of for name, of in columns.items() if of in (int, float)})


def by_subgroup(by: str, columns: Mapping[str, type], rows: Iterable[Record]) -> pd.DataFrame:
    """The rows' `subgroup` comes first, under the name of the column that it is a value of."""
    (name,) = free_names([by], list(columns)) if by in columns else [by]
    return typed({"subgroup": object, **columns}, rows).rename(columns={"subgroup": name})


def jsonable(row: Record) -> Record:
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in row.items()
    }


def check_report(path: Any, guard: Guard) -> Path:
    check_matplotlib()
    return export.check_file(path, guard, "report", (".html", ".htm"))


def check_picture(
    path: Any, option: str = "out", formats: Sequence[str] = FORMATS, guard: Guard | None = None
) -> Path:
    check_matplotlib()
    return export.check_file(path, guard or Guard(), option, formats)


def saved(
    figure: Plot, out: FilePath | None, option: str = "out", guard: Guard | None = None
) -> Plot:
    if out is not None:
        path = check_picture(out, option, guard=guard)
        export.write_file(path, figure.to_bytes(path.suffix[1:]))
    return figure
