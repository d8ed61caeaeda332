"""What is known of each file, and how the columns of several files make one table."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ame_sql.db.values import Name, Record, Sql


class Lines(NamedTuple):
    """A regular CSV: a file itself, or its mended copy."""

    path: Path
    separator: str
    width: int
    has_header: bool = True


class Plain(NamedTuple):
    """A column that holds nothing but plain numbers."""

    shape: Literal["integer", "point"]  # as in files/shapes.sql
    example: str
    has_blanks: bool


@dataclass(frozen=True)
class InputFile:
    """One file, as a relation of text columns c0, c1, ..."""

    path: Path
    names: Sequence[str]
    relation: Sql
    has_semicolons: bool = False  # as where the decimal mark is a comma
    hint: str = ""  # why a column may not be found under its name
    lines: Lines | None = None
    plain: Mapping[int, Plain] = field(default_factory=dict)


@dataclass(frozen=True)
class FileTable:
    """All the files, as a relation of typed columns."""

    relation: Name | Sql
    names: Sequence[str]
    problems: Mapping[int, str]  # by index, why a run may not use that column
    rescans: bool = False
    hint: str = ""
    as_written: Sql | None = None  # the same columns, with those of no role left uninterpreted
    meanings: Mapping[int, Record] = field(default_factory=dict)  # of the keep columns left so
    categories: frozenset[str] = frozenset()  # the columns that the file says are categories
    narrowed: Callable[[Sequence[str]], Name] | None = None  # reads only the columns named


@dataclass(frozen=True)
class Alignment:
    names: Sequence[str]
    indexes: Sequence[Sequence[int | None]]  # for each file, where it has each of the names
    problems: Mapping[int, str]


def folded(name: str) -> str:
    return name.strip().casefold()


def is_among(name: str, names: Iterable[str | None]) -> bool:
    return folded(name) in {folded(each) for each in names if each}


def align(headers: Mapping[Path, Sequence[str]]) -> Alignment:
    """Columns are paired by name. One that a file lacks is a problem, not a run of NULLs."""
    keyed = {path: _keys(header) for path, header in headers.items()}
    first: dict[tuple[str, int], str] = {}
    for path, keys in keyed.items():
        for key, index in keys.items():
            first.setdefault(key, headers[path][index])
    problems = {
        index: f"The column {name!r} is in some of the files but not in {path}. "
        "Add it there, or leave that file out."
        for index, (key, name) in enumerate(first.items())
        for path, keys in keyed.items()
        if key not in keys
    }
    indexes = [[keys.get(key) for key in first] for keys in keyed.values()]
    return Alignment(list(first.values()), indexes, problems)


def _keys(header: Sequence[str]) -> dict[tuple[str, int], int]:
    """Case is ignored unless it tells two columns apart. Repeats of a name are numbered."""
    alike, seen, keys = Counter(map(folded, header)), Counter[str](), {}
    for index, name in enumerate(header):
        word = name if alike[folded(name)] > 1 else folded(name)
        seen[word] += 1
        keys[word, seen[word]] = index
    return keys
