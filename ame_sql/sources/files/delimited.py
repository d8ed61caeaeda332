"""CSV and TSV. DuckDB reads a regular file in place; any other is first copied into one."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import TextIOWrapper
from itertools import islice
from pathlib import Path

from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Sql
from ame_sql.errors import InputError, listing
from ame_sql.settings import Roles
from ame_sql.sources.files.header import Header, find_header
from ame_sql.sources.files.parts import Part
from ame_sql.sources.files.paths import verbatim
from ame_sql.sources.files.text import is_native, open_text, scratch_file

_SEPARATORS = ",;\t|"


def delimited_part(db: DuckDB, path: Path, roles: Roles) -> Part:
    with open_text(path, roles.encoding) as text:
        separator, header = _layout(path, text, roles)
        if is_native(path, text) and header.place == 0:
            relation = _scan(db, path, separator, len(header.cells))
            return Part(path, header.names, relation, has_semicolons=separator == ";")
    return rewritten_part(db, path, roles)


def rewritten_part(db: DuckDB, path: Path, roles: Roles) -> Part:
    with open_text(path, roles.encoding) as text:
        separator, header = _layout(path, text, roles)
        relation = copy_rows(db, header, _body(path, text, separator, header))
    return Part(path, header.names, relation, has_semicolons=separator == ";")


def copy_rows(db: DuckDB, header: Header, rows: Iterable[Sequence[str]]) -> Sql:
    """Stream rows as wide as their header into a regular CSV."""
    copy, width = scratch_file(db), len(header.cells)
    with copy.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(range(width))
        writer.writerows(rows)
    return _scan(db, copy, ",", width)


def _scan(db: DuckDB, path: Path, separator: str, width: int) -> Sql:
    return db.sql("files/csv", path=verbatim(path), separator=separator, width=width)


def _layout(path: Path, text: TextIOWrapper, roles: Roles) -> tuple[str, Header]:
    """The separator is the one under which some row names the columns asked for."""

    def rows(separator: str) -> Iterator[list[str]]:
        text.seek(0)
        with suppress(csv.Error):  # a wrong separator may run into an endless quoted field
            yield from csv.reader(text, delimiter=separator, skipinitialspace=True)

    headers = {separator: find_header(rows(separator), roles) for separator in _SEPARATORS}
    separator, header = max(headers.items(), key=lambda pair: pair[1].fit)
    if not any(header.names):
        raise InputError(f"{path} is empty.")
    if "\0" in "".join(header.cells) or header.cells[0].startswith("PK\3\4"):
        raise InputError(f"{path} is not text. Give it the suffix of its real format.")
    return separator, header


def _body(path: Path, text: TextIOWrapper, separator: str, header: Header) -> Iterator[list[str]]:
    """The rows under the header. A ragged one is refused, since its cells may have shifted."""
    text.seek(0)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    width, usual = len(header.cells), None
    named = max(place + 1 for place, name in enumerate(header.names) if name)
    line = 1
    try:
        for row in islice(reader, header.place + 1, None):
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
