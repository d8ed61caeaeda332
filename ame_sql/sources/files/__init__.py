"""Files as sources. The local DuckDB reads them, whichever engine does the matching."""

import zipfile
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Sql
from ame_sql.errors import DatabaseError, InputError, listing
from ame_sql.sources.files import labelled
from ame_sql.sources.files.cells import Usage, type_cells
from ame_sql.sources.files.lakes import read_lake
from ame_sql.sources.files.paths import (
    LAKES,
    Files,
    check_not_lake,
    common_format,
    find_files,
    format_of,
    is_litter,
    verbatim,
)
from ame_sql.sources.files.plain import plain_of, with_plain_columns
from ame_sql.sources.files.readers import (
    read_csv,
    read_irregular_csv,
    read_json,
    read_workbook,
    scratch_file,
)
from ame_sql.sources.files.remote import find_remote, is_url
from ame_sql.sources.files.table import FileTable, InputFile, align, is_among

_READERS = {"CSV": read_csv, "JSON": read_json, "xlsx": read_workbook}


def open_files(db: DuckDB, pattern: str, usage: Usage) -> FileTable:
    """A file, glob or folder, here or at a URL, as one relation."""
    if not is_url(pattern):
        return _read(db, pattern, find_files(pattern), usage)
    remote = find_remote(pattern)
    if not remote.names:
        return read_lake(db, remote.format, pattern.rstrip("/"))
    return _read_copy(db, pattern, remote.download(scratch_file(db)), remote.root, usage)


def _read(db: DuckDB, pattern: str, found: Files, usage: Usage) -> FileTable:
    if found.format in LAKES:
        return read_lake(db, found.format, found.paths[0].as_posix())
    if found.format in ("zip", *labelled.FORMATS):
        return _read_converted(db, pattern, found, usage)
    try:
        if found.format == "Parquet":
            return _read_parquet(db, found)
        files = [_READERS[found.format](db, path, usage.roles) for path in found.paths]
        if found.format == "CSV":
            # DuckDB takes only regular CSV, and a failed scan would abort an open transaction.
            side = DuckDB(db.connection.cursor(), is_ours=True)
            with closing(side), suppress(DatabaseError), side.work():
                files = [with_plain_columns(side, file, usage.roles) for file in files]
                return type_cells(side, _partitioned(db, found, files), found.format, usage)
            # Going row by row, we mend the rest or name the line.
            files = [read_irregular_csv(db, path, usage.roles) for path in found.paths]
        return type_cells(db, _partitioned(db, found, files), found.format, usage)
    except DatabaseError as error:
        raise InputError(f"Could not read {pattern} as {found.format}: {error.reason}") from None


def _partitioned(db: DuckDB, found: Files, files: list[InputFile]) -> list[InputFile]:
    """Each file, with a column for each key=value folder that names none of its own."""

    def extended(file: InputFile) -> InputFile:
        values, width, cells = found.partitions(file.path), len(file.names), file.relation
        added = {key: value for key, value in values.items() if not is_among(key, file.names)}
        if not added:
            return file
        if all(column.has_blanks for column in file.plain.values()):  # a row may be blank
            cells = db.sql("files/filled", cells=cells, width=width)
        # A file without plain columns may be one where na_values lists numbers.
        plain = {at: plain_of({value}) for at, value in enumerate(added.values(), width)}
        return replace(
            file,
            names=[*file.names, *added],
            relation=db.sql("files/partition", cells=cells, width=width, values=[*added.values()]),
            plain={**file.plain, **{at: each for at, each in plain.items() if each and file.plain}},
        )

    return list(map(extended, files))


def _read_converted(db: DuckDB, pattern: str, found: Files, usage: Usage) -> FileTable:
    """Archives are unpacked, and labelled files become Parquet, in a copy of their folders."""
    root = found.root.parent if found.root.is_file() else found.root
    folder, paths, categories = scratch_file(db), [], set()
    for path in found.paths:
        copy = folder / path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if found.format == "zip":
            copy = _unzip(path, copy)
        else:
            categories |= labelled.convert(path, copy, usage.roles)
        paths.append(copy)
    format = common_format(pattern, paths) if found.format == "zip" else "Parquet"
    table = _read_copy(db, pattern, Files(paths, format, folder), str(root), usage)
    return replace(table, categories=table.categories | categories)


def _read_copy(db: DuckDB, pattern: str, copy: Files, origin: str, usage: Usage) -> FileTable:
    """Messages name the originals."""

    def restored(text: str) -> str:
        return text.replace(str(copy.root), origin)

    try:
        check_not_lake(copy.paths)
        table = _read(db, pattern, copy, usage)
    except InputError as error:
        raise InputError(restored(str(error))) from None
    return replace(table, problems={at: restored(text) for at, text in table.problems.items()})


def _unzip(path: Path, folder: Path) -> Path:
    """Unpack an archive, and find its table. A .txt beside another table is taken for notes."""
    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
    except Exception as error:  # each method of compression has errors of its own
        raise InputError(f"Could not unpack {path}: {error}. Give the file inside.") from None
    names = sorted(each.relative_to(folder) for each in folder.rglob("[!.]*") if each.is_file())
    tables = [name for name in names if format_of(name.name) and not is_litter(name.parts, "")]
    tables = [name for name in tables if name.suffix.lower() != ".txt"] or tables
    if len(tables) != 1:
        held = listing(map(str, tables or names)) or "nothing"
        raise InputError(
            f"{path} must hold one table, but holds {held}. Unpack it, and give a file or a glob."
        )
    return folder / tables[0]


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
