"""What is known of each file, and how several files line up as one table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ame_sql.db.values import Sql


@dataclass(frozen=True)
class Part:
    """One file, as a relation of text columns c0, c1, ..."""

    path: Path
    names: Sequence[str]
    relation: Sql
    has_semicolons: bool = False  # as where the decimal mark is a comma


@dataclass(frozen=True)
class Contents:
    """All the files, as a relation of typed columns."""

    relation: Sql
    names: Sequence[str]
    problems: Mapping[int, str]  # by place, why a run may not use that column
    rescans: bool = False


@dataclass(frozen=True)
class Lineup:
    names: Sequence[str]
    places: Sequence[Sequence[int | None]]  # for each file, where it has each of the names
    problems: Mapping[int, str]


def folded(name: str) -> str:
    return name.strip().casefold()


def line_up(headers: Mapping[Path, Sequence[str]]) -> Lineup:
    """Columns are paired by name. One that a file lacks is a problem, not a run of NULLs."""
    keyed = {path: _keys(header) for path, header in headers.items()}
    first: dict[tuple[str, int], str] = {}
    for path, keys in keyed.items():
        for key, place in keys.items():
            first.setdefault(key, headers[path][place])
    problems = {
        place: f"The column {name!r} is in some of the files but not in {path}. "
        "Add it there, or leave that file out."
        for place, (key, name) in enumerate(first.items())
        for path, keys in keyed.items()
        if key not in keys
    }
    places = [[keys.get(key) for key in first] for keys in keyed.values()]
    return Lineup(list(first.values()), places, problems)


def _keys(header: Sequence[str]) -> dict[tuple[str, int], int]:
    """Case is ignored unless it tells two columns apart. Repeats of a name are numbered."""
    alike, seen, keys = Counter(map(folded, header)), Counter[str](), {}
    for place, name in enumerate(header):
        word = name if alike[folded(name)] > 1 else folded(name)
        seen[word] += 1
        keys[word, seen[word]] = place
    return keys
