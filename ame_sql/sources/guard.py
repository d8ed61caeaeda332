"""The one guard that every writer goes through, so that a run never overwrites what it reads."""

import os
from dataclasses import dataclass, replace
from glob import glob
from pathlib import Path
from typing import Any, Self

from ame_sql.db.connect import opened
from ame_sql.db.database import Database
from ame_sql.db.values import Name
from ame_sql.errors import DatabaseError, InputError
from ame_sql.sources.files.paths import check_not_lake, would_read
from ame_sql.sources.files.remote import is_url
from ame_sql.sources.source import Source, kind_of, open_source

_UNKNOWN = (
    "exists, and the source may read it through a function or a computed name. Remove it first, "
    "or give a source that names what it reads."
)


@dataclass(frozen=True)
class Guard:
    """The tables, and the files, folders and globs, behind some sources."""

    tables: frozenset[Name] = frozenset()
    paths: frozenset[str] = frozenset()
    knows_tables: bool = True  # False if they may read others
    knows_paths: bool = True

    @classmethod
    def of(cls, source: Source, given: Any) -> Self:
        """`source` was opened from `given`."""
        db = source.db
        if source.kind == "file":
            return cls() if is_url(source.label) else cls(paths=frozenset([source.label]))
        is_frame = source.kind == "frame" and source.is_local
        inputs = db.inputs_of_frame(given) if is_frame else db.inputs_of(source.relation)
        if is_frame or db.local() is db:  # Spark has a lake table's own reader
            check_not_lake(
                Path(file) for path in inputs.paths for file in glob(path, recursive=True)
            )
        can_read_files = is_frame or db.reads_files
        is_known = inputs.is_complete
        return cls(inputs.tables, inputs.paths, is_known, is_known or not can_read_files)

    @classmethod
    def of_name(cls, name: str | os.PathLike[str], target: Any) -> Self:
        """For a file, table or query whose inputs no run recorded."""
        if is_url(name):  # which no writer takes
            return cls()
        if (kind := kind_of(name)) == "file":
            return cls(paths=frozenset([os.path.abspath(os.path.expanduser(name))]))
        try:
            with opened(target) as db, db.work():
                return cls.of(open_source(db, name), name)
        except (InputError, DatabaseError) as error:
            # A query or view that fails here may name files from another working directory.
            return cls(knows_paths=kind == "table" and isinstance(error, InputError))

    def __or__(self, other: Self) -> Self:
        return replace(
            self,
            tables=self.tables | other.tables,
            paths=self.paths | other.paths,
            knows_tables=self.knows_tables and other.knows_tables,
            knows_paths=self.knows_paths and other.knows_paths,
        )

    def check_table(self, db: Database, *names: Name) -> None:
        for found in db.find_all(names).values():
            if found["name"] in self.tables:
                raise InputError(
                    f"The run reads {found['name']}, which into would replace. Change into."
                )
            if not self.knows_tables:
                raise InputError(f"into: {found['name']} {_UNKNOWN}")

    def check_file(self, path: Path, option: str) -> None:
        if any(would_read(given, path) for given in self.paths):
            raise InputError(
                f"{option}: {str(path)!r} is among the files to match, or would be once it is "
                "written. Choose another."
            )
        if not self.knows_paths and os.path.lexists(path):
            raise InputError(f"{option}: {str(path)!r} {_UNKNOWN}")
