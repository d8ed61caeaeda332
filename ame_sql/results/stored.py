"""What scores and policies share: small tables that Python holds and writes."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ame_sql.db.connect import opened
from ame_sql.db.database import Database
from ame_sql.db.values import Record, Small, Sql
from ame_sql.errors import InputError
from ame_sql.results.base import BaseResult
from ame_sql.store import export, kinds, layout
from ame_sql.store.home import Home


class Deferred(Small):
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


class Stored(BaseResult):
    def __init__(self, small: Small, home: Home | None) -> None:
        super().__init__(small, home)
        self._details: Record = json.loads(self._run["details"])
        self._settings: Record = json.loads(self._run["settings"])

    if not TYPE_CHECKING:  # a command may be given the prefix of the wrong kind

        def __getattr__(self, name: str) -> Any:
            offered = ", ".join(n for n in dir(type(self)) if not n.startswith("_") and n != "kind")
            raise _OtherKindError(f"There is no {name} on {self.kind.called}. Use {offered}.")

    def _unpacked(self, run: Record) -> Record:
        details: Record = run.pop("details")
        return run | details

    def _write(self, paths: Mapping[str, Path]) -> None:
        with opened(None) as db, db.work():
            export.write(db, {paths[name]: self._rows(db, name) for name in self._small})

    def _rows(self, db: Database, table: str) -> Sql:
        return layout.select_rows(db, self._public(table), self._small[table])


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
