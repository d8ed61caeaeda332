"""What scores and policies share: a run, small tables, and the ways out."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ame_sql.db.connect import opened
from ame_sql.db.database import Database
from ame_sql.db.values import Record, Sql
from ame_sql.errors import InputError
from ame_sql.result import export, kinds, layout
from ame_sql.result.frames import jsonable, typed
from ame_sql.result.home import Home

if TYPE_CHECKING:
    import pandas as pd

Small = Mapping[str, Sequence[Record]]


class Deferred(Mapping[str, Sequence[Record]]):
    """Small tables, of which any given as a function is made when it is first read."""

    def __init__(self, **tables: Sequence[Record] | Callable[[], Sequence[Record]]) -> None:
        self._tables = tables

    def __getitem__(self, name: str) -> Sequence[Record]:
        if callable(table := self._tables[name]):
            table = self._tables[name] = table()
        return table

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _OtherKindError(InputError, AttributeError):
    """Something was asked of scores or a policy that they do not have."""


class Stored:
    kind: ClassVar[kinds.StoredKind]

    def __init__(self, small: Small, home: Home | None) -> None:
        self._small, self._home = small, home
        (self._run,) = small["run"]
        self._details: Record = json.loads(self._run["details"])
        self._settings: Record = json.loads(self._run["settings"])

    def run(self) -> pd.DataFrame:
        """The settings, source and times of the run."""
        return self._small_frame("run")

    def export(self, dir: str | os.PathLike[str], format: str = "parquet") -> list[Path]:
        """Write each table to a folder, as "parquet" or "csv". Returns the files."""
        paths = export.check_folder(dir, format, [self._run["source"]], self.kind.tables)
        self._write(paths)
        return list(paths.values())

    def to_dict(self) -> Record:
        """The run and its small tables, as values that JSON can hold."""
        tables = {name: [jsonable(row) for row in rows] for name, rows in self._small.items()}
        (run,) = tables.pop("run")
        run |= {name: json.loads(run[name]) for name in ("settings", "notes")}
        del run["details"]
        return run | self._details | {"into": self._prefix} | tables

    def close(self) -> None:
        """Drop the tables of a result that was not stored."""
        if self._home:
            self._home.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return str(self)

    if not TYPE_CHECKING:  # a command may be given the prefix of the wrong kind

        def __getattr__(self, name: str) -> Any:
            offered = ", ".join(n for n in dir(type(self)) if not n.startswith("_") and n != "kind")
            raise _OtherKindError(f"There is no {name} on {self.kind.called}. Use {offered}.")

    @property
    def _prefix(self) -> str | None:
        return self._home.prefix if self._home else None

    def _small_frame(self, table: str) -> pd.DataFrame:
        return typed(_public(table), self._small[table])

    def _write(self, paths: Mapping[str, Path]) -> None:
        with opened(None) as db, db.work():
            export.write(db, {paths[name]: self._rows(db, name) for name in self._small})

    def _rows(self, db: Database, table: str) -> Sql:
        return layout.select_rows(db, _public(table), self._small[table])


def _public(table: str) -> dict[str, type]:
    return {name: of for name, of in kinds.COLUMNS[table].items() if name != "position"}


def selects_of(db: Database, small: Small) -> dict[str, Sql]:
    return {name: layout.select_rows(db, kinds.COLUMNS[name], rows) for name, rows in small.items()}


def run_record(
    method: str,
    settings: Record,
    source: tuple[str, str],
    details: Record,
    notes: Sequence[str],
    started: datetime,
) -> Record:
    """`source` is its label and its kind."""
    header = layout.run_header(method, settings, *source, notes, started)
    return header | {"details": json.dumps(details, ensure_ascii=False)}
