"""A sheet of an Excel workbook, copied into a CSV so that both are read by the same rules."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from ame_sql.db.duck import DuckDB
from ame_sql.errors import InputError, listing, suggestion
from ame_sql.settings import Roles
from ame_sql.sources.files.delimited import copy_rows
from ame_sql.sources.files.header import find_header
from ame_sql.sources.files.parts import Part, folded


def workbook_part(db: DuckDB, path: Path, roles: Roles) -> Part:
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = _sheet_names(book, path, roles.sheet)
            sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in names]
    except (CalamineError, OSError) as error:
        raise InputError(
            f"Could not read {path} as xlsx: {error}. Save it again as xlsx, without a password."
        ) from None

    headers = [(s, find_header(_rows(s, roles), roles)) for s in sheets if s.start is not None]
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
    body = islice(_rows(sheet, roles), header.place + 1, None)
    return Part(path, header.names, copy_rows(db, header, body))


def _sheet_names(book: CalamineWorkbook, path: Path, asked: str | None) -> list[str]:
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if asked is None:
        return names
    if found := [name for name in names if folded(name) == folded(asked)]:
        return found
    raise InputError(f"sheet: there is no sheet {asked!r} in {path}. {suggestion(asked, names)}")


def _rows(sheet: CalamineSheet, roles: Roles) -> Iterator[list[str]]:
    """A cell merged downwards gives its value to each row that it spans."""
    assert sheet.start is not None
    margin = sheet.start[1]  # rows come without the empty columns on their left
    continued: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in range(top + 1, bottom + 1):
            continued.setdefault(row, []).append(left - margin)
    above: list[str] = []
    for row, values in enumerate(sheet.iter_rows()):
        cells = [_text(value, roles.decimal or ".") for value in values]
        for place in continued.get(row, ()):
            if 0 <= place < len(above):
                cells[place] = above[place]
        yield cells
        above = cells


def _text(value: object, decimal: str) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if not isinstance(value, float):
        return str(value)
    if value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    # A fourth decimal keeps 1.234 from passing for a number with a thousands separator.
    return re.sub(r"(\.\d{3})$", r"\g<1>0", str(value)).replace(".", decimal)
