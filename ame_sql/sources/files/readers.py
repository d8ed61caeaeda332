"""Readers of CSV, JSON and xlsx. Each gives a file as a relation of text cells."""

import csv
import gzip
import json
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from ame_sql.db.duck import DuckDB
from ame_sql.db.folders import Folder
from ame_sql.db.values import Sql
from ame_sql.errors import InputError, listing, suggestion
from ame_sql.settings import Roles
from ame_sql.sources.files.paths import verbatim
from ame_sql.sources.files.table import InputFile, Lines, folded, is_among

SET_ENCODING = "Set encoding to the file's own, such as 'cp1252' for Western European Windows."
_SEPARATORS = ",;\t|"
_ROWS_TO_SEARCH = 100  # for the header


class Header(NamedTuple):
    named: int  # how many of the columns asked for it has
    rows_above: int  # -1 if the names are not from the file
    cells: Sequence[str]

    @property
    def fit(self) -> tuple[int, int]:
        """If no row has any of the names, the fullest is the best to show in the error."""
        return self.named, 0 if self.named else sum(bool(cell.strip()) for cell in self.cells)

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    @property
    def hint(self) -> str:
        if any("\N{REPLACEMENT CHARACTER}" in cell for cell in self.cells):
            return f"The header is not UTF-8 text. {SET_ENCODING}"
        has_number = any(re.fullmatch(r"[-+]?[\d.,]*\d", name) for name in self.names)
        if has_number and self.named <= 1:  # a cell of data may well be "treated"
            return (
                f"The file seems to have no header: {listing(self.names, 5)} looks like data. "
                "Add a first row that names the columns, or for CSV give them as column_names."
            )
        return ""


def _find_header(rows: Iterable[Sequence[str]], roles: Roles) -> Header:
    """The first of the rows that fit best."""
    asked = [*roles.id_names, roles.treatment, roles.outcome, *roles.covariates, *roles.exact]
    wanted = {folded(name) for name in asked if name and name != "all"}
    candidates = (
        Header(len(wanted & {*map(folded, cells)}), index, cells)
        for index, cells in enumerate(islice(rows, _ROWS_TO_SEARCH))
    )
    return max(candidates, key=lambda header: header.fit, default=Header(0, 0, []))


# CSV and TSV


def read_csv(db: DuckDB, path: Path, roles: Roles) -> InputFile:
    """DuckDB reads a regular file in place; any other is first copied into one."""
    with _open_text(path, roles.encoding) as text:
        separator, header = _layout(path, text, roles)
        if _is_native(path, text) and header.rows_above <= 0:
            lines = Lines(path, separator, len(header.cells), header.rows_above == 0)
            return _csv_file(db, path, header, lines, separator)
    return read_irregular_csv(db, path, roles)


def read_irregular_csv(db: DuckDB, path: Path, roles: Roles) -> InputFile:
    with _open_text(path, roles.encoding) as text:
        separator, header = _layout(path, text, roles)
        lines = _copy_rows(db, header, _body(path, text, separator, header))
    return _csv_file(db, path, header, lines, separator)


def _csv_file(db: DuckDB, path: Path, header: Header, lines: Lines, separator: str) -> InputFile:
    return InputFile(path, header.names, _scan(db, lines), separator == ";", header.hint, lines)


def _copy_rows(db: DuckDB, header: Header, rows: Iterable[Sequence[str]]) -> Lines:
    """Stream rows as wide as their header into a regular CSV."""
    copy, width = scratch_file(db), len(header.cells)
    with copy.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(range(width))
        writer.writerows(rows)
    return Lines(copy, ",", width)


def _scan(db: DuckDB, lines: Lines) -> Sql:
    return db.sql("files/csv", **lines._asdict() | {"path": verbatim(lines.path)})


def _layout(path: Path, text: TextIOWrapper, roles: Roles) -> tuple[str, Header]:
    """The separator is the one under which some row names the columns asked for."""

    def rows(separator: str) -> Iterator[list[str]]:
        text.seek(0)
        with suppress(csv.Error):  # a wrong separator may run into an endless quoted field
            yield from csv.reader(text, delimiter=separator, skipinitialspace=True)

    headers = {separator: _find_header(rows(separator), roles) for separator in _SEPARATORS}
    separator, header = max(headers.items(), key=lambda pair: pair[1].fit)
    if not any(header.names):
        raise InputError(f"{path} is empty.")
    if "\0" in "".join(header.cells) or header.cells[0].startswith("PK\3\4"):
        raise InputError(f"{path} is not text. Give it the suffix of its real format.")
    names = roles.column_names
    if not names or sum(is_among(name, header.names) for name in names) > len(names) / 2:
        return separator, header

    # Without a header, it is the one that gives rows as wide as `column_names`. A comma, which may
    # also mark decimals, loses a tie.
    def n_fitting(separator: str) -> int:
        first = islice(rows(separator), _ROWS_TO_SEARCH)
        return sum(len(row) >= len(names) and not any(row[len(names) :]) for row in first)

    if not n_fitting(best := max(reversed(_SEPARATORS), key=n_fitting)):
        raise InputError(
            f"column_names has {len(names)} names, but a row of {path} has {len(header.cells)} "
            f"fields: {listing(header.cells, 12)}. Name every column, in order."
        )
    return best, Header(len(names), -1, names)


def _body(path: Path, text: TextIOWrapper, separator: str, header: Header) -> Iterator[list[str]]:
    """The rows under the header. A ragged one is refused, since its cells may have shifted."""
    text.seek(0)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    width, usual = len(header.cells), None
    named = max(index + 1 for index, name in enumerate(header.names) if name)
    line = 1
    try:
        for row in islice(reader, header.rows_above + 1, None):
            if "".join(row).strip():
                # A separator may end the header, or every row, without adding a column.
                usual = usual or (len(row) if len(row) >= named else width)
                if len(row) != usual or "".join(row[width:]).strip():
                    raise InputError(
                        f"Line {reader.line_num:,} of {path} has {len(row)} field(s) where "
                        f"{width if len(row) == usual else usual} are expected: {listing(row, 12)}."
                        f" Delete it if it is a note or a total; else put quotes around any value "
                        f"that holds {separator!r}, and fill in any field it lacks."
                    )
                yield row[:width] + [""] * (width - len(row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path} is not valid CSV from line {line:,}: {error}. Close each quoted value, "
            "and double the quotes inside it."
        ) from None


# JSON Lines, or one array of objects


def read_json(db: DuckDB, path: Path, roles: Roles) -> InputFile:
    readable = path
    with _open_text(path, roles.encoding) as text:
        if not _is_native(path, text):
            readable = scratch_file(db)
            with readable.open("w", encoding="utf-8", newline="") as out:
                shutil.copyfileobj(text, out)
    objects = db.sql("files/json_objects", path=verbatim(readable))

    # Keys that differ in case are one column, unless some object has both.
    shapes = [row["keys"] for row in db.records("files/json_keys", objects=objects)]
    distinct = {key for keys in shapes for key in _twins(keys)}
    columns: dict[str, dict[str, str]] = {}
    for key in dict.fromkeys(key for keys in shapes for key in keys):
        pointer = "/" + key.replace("~", "~0").replace("/", "~1")
        columns.setdefault(key if key in distinct else folded(key), {})[key] = pointer
    if not columns:
        raise InputError(f"{path} is empty, or holds no JSON objects. Write one object a line.")
    pointers = [list(spellings.values()) for spellings in columns.values()]
    relation = db.sql("files/json", objects=objects, columns=pointers)
    return InputFile(path, [next(iter(spellings)) for spellings in columns.values()], relation)


def _twins(keys: list[str]) -> list[str]:
    words = [folded(key) for key in keys]
    if len(set(words)) == len(words):
        return []
    return [key for key, word in zip(keys, words, strict=True) if words.count(word) > 1]


# Excel


def read_workbook(db: DuckDB, path: Path, roles: Roles) -> InputFile:
    """The sheet is copied into a CSV, so that both are read by the same rules."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = _sheet_names(book, path, roles.sheet)
            sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in names]
    except (CalamineError, OSError) as error:
        raise InputError(
            f"Could not read {path} as xlsx: {error}. Save it again as xlsx, without a password."
        ) from None

    headers = [
        (s, _find_header(_sheet_rows(s, roles), roles)) for s in sheets if s.start is not None
    ]
    headers = [(sheet, header) for sheet, header in headers if any(header.names)]
    if not headers:
        raise InputError(f"{path} is empty in {listing(names)}.")
    treatment = folded(roles.treatment)
    fitting = [(s, header) for s, header in headers if treatment in map(folded, header.names)]
    if len(candidates := fitting or headers) > 1:
        raise InputError(
            f"{path} has the sheets {listing((s.name for s, _ in candidates), 12)}. "
            "Say which holds the data, with sheet."
        )
    ((sheet, header),) = candidates
    body = islice(_sheet_rows(sheet, roles), header.rows_above + 1, None)
    return InputFile(path, header.names, _scan(db, _copy_rows(db, header, body)), hint=header.hint)


def _sheet_names(book: CalamineWorkbook, path: Path, asked: str | None) -> list[str]:
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if asked is None:
        return names
    if found := [name for name in names if folded(name) == folded(asked)]:
        return found
    raise InputError(f"sheet: there is no sheet {asked!r} in {path}. {suggestion(asked, names)}")


def _sheet_rows(sheet: CalamineSheet, roles: Roles) -> Iterator[list[str]]:
    """A cell merged downwards gives its value to each row that it spans."""
    assert sheet.start is not None
    margin = sheet.start[1]  # rows come without the empty columns on their left
    continued: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in range(top + 1, bottom + 1):
            continued.setdefault(row, []).append(left - margin)
    above: list[str] = []
    for row, values in enumerate(sheet.iter_rows()):
        cells = [_cell_text(value, roles.decimal or ".") for value in values]
        for index in continued.get(row, ()):
            if 0 <= index < len(above):
                cells[index] = above[index]
        yield cells
        above = cells


def _cell_text(value: object, decimal: str) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if not isinstance(value, float):
        return str(value)
    if value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    # The exponent keeps 1.234 from passing for thousands. The macro `written` takes it off.
    return re.sub(r"\.(\d+)$", r".\1e0", str(value)).replace(".", decimal)


# Text files


@contextmanager
def _open_text(path: Path, encoding: str | None) -> Iterator[TextIOWrapper]:
    """Without an `encoding`, a bad byte becomes U+FFFD, so it spoils only its own column."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as raw:
            marked = json.detect_encoding(raw.read(4))  # by its byte-order mark, else "utf-8"
            raw.seek(0)
            name = encoding if encoding and marked == "utf-8" else marked
            yield TextIOWrapper(raw, name, "strict" if encoding else "replace", newline="")
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text: {error}. {SET_ENCODING}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Could not read {path}: {error}") from None


def _is_native(path: Path, text: TextIOWrapper) -> bool:
    """Can DuckDB unpack and decode this file by itself?"""
    return text.encoding in ("utf-8", "utf-8-sig") and path.suffix != ".GZ"


def scratch_file(db: DuckDB) -> Path:
    """A path that lasts until the work ends."""
    folder = Folder()
    db.at_end(folder.__exit__)  # unlike `close`, this keeps the folder from being collected
    return folder.path / "copy"
