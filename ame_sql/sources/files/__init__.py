"""Files as sources. The local DuckDB reads them, whichever engine does the matching."""

from contextlib import closing, suppress
from pathlib import Path

from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Sql
from ame_sql.errors import DatabaseError, InputError
from ame_sql.sources.files.cells import Usage, type_cells
from ame_sql.sources.files.paths import Files, find_files, verbatim
from ame_sql.sources.files.readers import read_csv, read_irregular_csv, read_json, read_workbook
from ame_sql.sources.files.table import FileTable, align

_READERS = {"CSV": read_csv, "JSON": read_json, "xlsx": read_workbook}


def open_files(db: DuckDB, pattern: str, usage: Usage) -> FileTable:
    """A file, glob or folder as one relation."""
    found = find_files(pattern)
    try:
        if found.format == "Parquet":
            return _read_parquet(db, found)
        files = [_READERS[found.format](db, path, usage.roles) for path in found.paths]
        if found.format == "CSV":
            # DuckDB takes only regular CSV, and a failed scan would abort an open transaction.
            side = DuckDB(db.connection.cursor(), is_ours=True)
            with closing(side), suppress(DatabaseError), side.work():
                return type_cells(side, files, found.format, usage)
            # Going row by row, we mend the rest or name the line.
            files = [read_irregular_csv(db, path, usage.roles) for path in found.paths]
        return type_cells(db, files, found.format, usage)
    except DatabaseError as error:
        raise InputError(f"Could not read {pattern} as {found.format}: {error.reason}") from None


def _read_parquet(db: DuckDB, files: Files) -> FileTable:
    """Parquet files bring their own types."""

    def scan(*paths: Path, is_partitioned: bool = False) -> Sql:
        return db.sql("files/parquet", paths=[*map(verbatim, paths)], is_partitioned=is_partitioned)

    relation = scan(*files.paths, is_partitioned=files.is_partitioned)
    names = [column.name for column in db.columns(relation)]
    if len(files.paths) == 1:
        return FileTable(relation, names, {}, rescans=True)

    # DuckDB would fill a column that a file lacks with NULL, and turn clashing types into text.
    schemas = {path: db.records("files/types", relation=scan(path)) for path in files.paths}
    alignment = align({path: [c["name"] for c in schema] for path, schema in schemas.items()})
    problems = {alignment.names[index]: problem for index, problem in alignment.problems.items()}
    for name, *indexes in zip(alignment.names, *alignment.indexes, strict=True):
        families = {
            schema[index]["family"]: f"{schema[index]['type']} in {path}"
            for (path, schema), index in zip(schemas.items(), indexes, strict=True)
            if index is not None and schema[index]["family"]
        }
        if len(families) > 1:
            problems[name] = (
                f"The column {name!r} is {' but '.join(families.values())}. "
                "Give it one type in every file."
            )
    by_index = {index: problems[name] for index, name in enumerate(names) if name in problems}
    return FileTable(relation, names, by_index, rescans=True)
