"""Finds a CSV's columns of plain numbers, by one pattern for the whole line.

That takes a tenth of the time of judging each cell, which is still done in every other column."""

import csv
import re
from contextlib import suppress
from dataclasses import replace

from ame_sql.db.duck import DuckDB
from ame_sql.errors import DatabaseError
from ame_sql.settings import Roles
from ame_sql.sources.files.paths import verbatim
from ame_sql.sources.files.table import InputFile, Plain

_LEAST_BYTES = 200_000  # the cells of a smaller file are judged sooner
_TRIES = 4
_INTEGER = "0|-?[1-9][0-9]{0,14}"
_DECIMAL = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?"
_SURE_POINT = r"(?!-?[1-9][0-9]{0,2}\.[0-9]{3}$).*\..*"  # unlike 1.234, which may be thousands


def with_plain_columns(db: DuckDB, file: InputFile, roles: Roles) -> InputFile:
    """The first lines suggest a pattern. It is widened by any that break it, until none does."""
    lines = file.lines
    if not lines or lines.path.stat().st_size < _LEAST_BYTES or lines.width == 1:
        return file
    if any(re.fullmatch(_DECIMAL, text.strip()) for text in roles.na_values or ()):
        return file
    source = {"path": verbatim(lines.path), "has_header": lines.has_header}
    rows, plain, pattern = list[list[str]](), dict[int, Plain](), ""
    # A line that cannot be read or is ragged is for the reader of cells to mend or to name.
    with suppress(DatabaseError, csv.Error, ValueError):
        for _ in range(_TRIES):
            if not (odd := db.records("files/odd_lines", pattern=pattern, **source)):
                return replace(file, plain=plain)
            rows += csv.reader((each["line"] for each in odd), delimiter=lines.separator)
            columns = enumerate(zip(*rows, strict=True))
            plain = {at: found for at, cells in columns if (found := plain_of(set(cells)))}
            if not plain:
                break
            cells = (_pattern(plain.get(at), lines.separator) for at in range(lines.width))
            pattern = f"[{lines.separator}]".join(f"(?:{cell})" for cell in cells)
    return file


def plain_of(cells: set[str]) -> Plain | None:
    numbers = sorted(cells - {""})
    if numbers and all(re.fullmatch(_INTEGER, cell) for cell in numbers):
        return Plain("integer", numbers[0], "" in cells)
    sure = [cell for cell in numbers if re.fullmatch(_SURE_POINT, cell)]
    if sure and all(re.fullmatch(_DECIMAL, cell) for cell in numbers):
        return Plain("point", sure[0], "" in cells)
    return None


def _pattern(plain: Plain | None, separator: str) -> str:
    if not plain:
        return f'[^"{separator}]*|"(?:[^"]|"")*"'
    return (_INTEGER if plain.shape == "integer" else _DECIMAL) + "|" * plain.has_blanks
