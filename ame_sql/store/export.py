"""Tables as Parquet or CSV files. DuckDB writes them, so no row becomes a Python object."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ame_sql.db.connect import opened
from ame_sql.db.database import Database
from ame_sql.db.duck import local_duckdb
from ame_sql.db.folders import Folder, sweep
from ame_sql.db.values import Sql, Text, nested
from ame_sql.errors import AmeError, DatabaseError, InputError
from ame_sql.settings.common import PATH, OutputOptions
from ame_sql.sources.files.paths import verbatim
from ame_sql.sources.guard import Guard
from ame_sql.store.record import Run

_TABLE_SUFFIXES = (".parquet", ".csv")
# A spreadsheet runs a cell that starts like this as a formula, unless it is a plain number.
_FORMULA = r"[\t\r\n]|\s*[-=+@]"
_NEGATIVE = r"-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"


def check_folder(
    folder: Any, format: str, guard: Guard, tables: Iterable[str], run: Run | None
) -> dict[str, Path]:
    """Each table's file in a folder, if they can be written without touching the source."""
    suffix = OutputOptions.of({"format": format}).format
    paths = {table: _path(folder) / f"{table}.{suffix}" for table in tables}
    if run and not guard.knows_paths and _is_rerun(paths["run"], run):
        guard = replace(guard, knows_paths=True)
    for path in paths.values():
        check_file(path, guard)
    return paths


def check_file(
    file: Any,
    guard: Guard,
    option: str = "out",
    suffixes: Sequence[str] = _TABLE_SUFFIXES,
) -> Path:
    path = _path(file, option)
    if path.suffix not in suffixes or os.path.isdir(path):
        kinds = " or ".join(suffixes)
        raise InputError(f"{option}: {str(path)!r} must be a {kinds} file. Choose another.")
    nearest = next(folder for folder in path.parents if os.path.lexists(folder))
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(
            f"{option}: {str(nearest)!r} is not a folder you can write to. Choose another."
        )
    if path.suffix not in _TABLE_SUFFIXES:  # no source reads rows from a page or a picture
        guard = replace(guard, knows_paths=True)
    guard.check_file(path, option)
    return path


def write(db: Database, selects: Mapping[Path, Sql]) -> None:
    local = local_duckdb(db)
    with placing(list(selects), "out") as aside:
        for path, select in selects.items():
            rows = db.extract(select)
            if path.suffix == ".csv":
                rows = _for_spreadsheets(local, rows)
            local.write_file(rows, aside / path.name)


@contextmanager
def placing(paths: Sequence[Path], option: str) -> Iterator[Path]:
    """A folder in which to write files of one folder, which move into place once all are whole."""
    (folder,) = {path.parent for path in paths}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        sweep(folder)
        with Folder(folder) as aside:
            yield aside.path
            for path in paths:
                if path.exists():
                    shutil.copymode(path, aside.path / path.name)
                (aside.path / path.name).replace(path)
    except OSError as error:
        raise AmeError(f"{option}: could not write to {str(folder)!r}: {error.strerror}.") from None


@contextmanager
def scratch() -> Iterator[Database]:
    with opened(None) as db, db.work():
        yield db


def _is_rerun(exported: Path, run: Run) -> bool:
    """Is this file the table `run` of a result that was made from the same sources?"""
    with suppress(DatabaseError), scratch() as db:
        for row in db.records("db/all", relation=Text(verbatim(exported))):
            is_escaped = row.get("source") == _as_text(run.source)
            return run.repeats(row | {"source": run.source} if is_escaped else row)
    return False


def _for_spreadsheets(db: Database, select: Sql) -> Sql:
    columns = db.columns(nested(select))
    return db.sql(
        "result/spreadsheet",
        select=select,
        columns={_as_text(column.name): column for column in columns},
        formula=f"^({_FORMULA})",
        negative=_NEGATIVE,
    )


def _as_text(name: str) -> str:
    is_formula = re.match(_FORMULA, name) and not re.fullmatch(_NEGATIVE, name)
    return f"'{name}" if is_formula else name


def _path(given: Any, option: str = "out") -> Path:
    return Path(os.path.abspath(os.path.expanduser(PATH.check(option, given))))


def write_file(path: Path, content: bytes) -> Path:
    with placing([path], path.name) as aside:
        (aside / path.name).write_bytes(content)
    return path
