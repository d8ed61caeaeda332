"""What a match, scores and a policy share: a run, small tables, and the ways out."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ame_sql.db.values import Record, Small
from ame_sql.results.frames import jsonable, typed
from ame_sql.store import export, kinds
from ame_sql.store.home import Home
from ame_sql.store.reading import INTERNAL

if TYPE_CHECKING:
    import pandas as pd


class BaseResult(ABC):
    kind: ClassVar[kinds.StoredKind]

    def __init__(self, small: Small, home: Home | None) -> None:
        self._small, self._home = small, home
        (self._run,) = small["run"]

    def run(self) -> pd.DataFrame:
        """The settings, source and times of the run."""
        return self._small_frame("run")

    def export(self, dir: str | os.PathLike[str], format: str = "parquet") -> list[Path]:
        """Write each table to a folder, as "parquet" or "csv". Returns the files."""
        paths = export.check_folder(dir, format, self._inputs, self.kind.exported)
        self._write(paths)
        return list(paths.values())

    def to_dict(self) -> Record:
        """The run and its small tables, as values that JSON can hold."""
        tables = {name: [jsonable(row) for row in rows] for name, rows in self._small.items()}
        (run,) = tables.pop("run")
        run |= {name: json.loads(run[name]) for name in ("settings", "notes", "details")}
        return self._unpacked(run) | {"into": self._prefix} | tables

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

    @property
    def _prefix(self) -> str | None:
        return self._home.prefix if self._home else None

    @property
    def _inputs(self) -> list[Any]:
        """What was read, and must not be written over."""
        return [self._run["source"]]

    def _small_frame(self, table: str) -> pd.DataFrame:
        return typed(self._public(table), self._small[table])

    def _public(self, table: str) -> dict[str, type]:
        return {name: of for name, of in self.kind.columns[table].items() if name not in INTERNAL}

    @abstractmethod
    def _unpacked(self, run: Record) -> Record:
        """The run, as `to_dict` gives it."""

    @abstractmethod
    def _write(self, paths: Mapping[str, Path]) -> None: ...
