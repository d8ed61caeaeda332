"""Files as sources. The local DuckDB reads them, whichever engine does the matching."""

from ame_sql.db.duck import DuckDB
from ame_sql.errors import DatabaseError, InputError
from ame_sql.settings import Roles
from ame_sql.sources.files.cells import read_cells
from ame_sql.sources.files.delimited import delimited_part, rewritten_part
from ame_sql.sources.files.json_lines import json_part
from ame_sql.sources.files.parquet import read_parquet
from ame_sql.sources.files.parts import Contents
from ame_sql.sources.files.paths import find_files
from ame_sql.sources.files.workbook import workbook_part

_READERS = {"CSV": delimited_part, "JSON": json_part, "xlsx": workbook_part}


def open_files(db: DuckDB, pattern: str, roles: Roles) -> Contents:
    """A file, glob or folder as one relation."""
    files = find_files(pattern)
    try:
        if files.format == "Parquet":
            return read_parquet(db, files)
        parts = [_READERS[files.format](db, path, roles) for path in files.paths]
        try:
            return read_cells(db, parts, roles)
        except DatabaseError:
            if files.format != "CSV":
                raise
        # DuckDB takes only regular CSV. Going row by row, we mend the rest or name the line.
        return read_cells(db, [rewritten_part(db, path, roles) for path in files.paths], roles)
    except DatabaseError as error:
        raise InputError(f"Could not read {pattern} as {files.format}: {error.reason}") from None
