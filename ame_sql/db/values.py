"""The only things a SQL template accepts besides numbers: identifiers, literals and fragments."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

from markupsafe import Markup

from ame_sql.errors import InputError

Sql = Markup  # a fragment that is already SQL
Kind = Literal[
    "boolean",
    "integer",
    "float",
    "decimal",
    "duration",
    "money",
    "time",
    "instant",
    "text",
    "caseless",
    "other",
]
Record = dict[str, Any]
Small = Mapping[str, Sequence[Record]]  # a result's small tables, by name

NAME_BYTES = 63  # Postgres cuts longer identifiers without an error
_NAME_PART = re.compile(r'(?:"((?:[^"]|"")+)"|`([^`]+)`|([^.]+))(?:\.(?=.)|$)', re.DOTALL)


@dataclass(frozen=True)
class Name:
    """An identifier, under its schema if it has one."""

    name: str
    schema: tuple[str, ...] = ()

    def __str__(self) -> str:
        """As `parse_name` reads it."""
        parts = (*self.schema, self.name)
        return ".".join(p if _is_plain(p) and p == p.lower() else quote(p) for p in parts)


@dataclass(frozen=True)
class Table(Name):
    """A scratch table."""

    rows: int = field(default=0, compare=False)
    shape: str = field(default="", compare=False)
    is_view: bool = False


@dataclass(frozen=True)
class Text:
    """A string literal."""

    value: str


@dataclass(frozen=True)
class Array:
    """An array literal; None is NULL."""

    values: Sequence[Any]
    type: Literal["bigint", "double precision", "text"]


@dataclass(frozen=True)
class Column:
    """A column as the user knows it, and how a statement refers to it."""

    name: str
    kind: Kind
    ref: Name

    @property
    def is_number(self) -> bool:
        return self.kind in ("integer", "float", "decimal", "duration", "money")

    @property
    def is_converted(self) -> bool:
        """Is it read as another type: in seconds, as an amount, or in lower case?"""
        return self.kind in ("duration", "money", "caseless")

    def unconverted(self) -> Column:
        """Read by the text that it prints as, like an id."""
        return replace(self, kind="other") if self.is_converted else self

    @property
    def is_time(self) -> bool:
        return self.kind in ("time", "instant")


@dataclass(frozen=True)
class Field:
    """A warehouse's column, and the type that it gets in DuckDB."""

    name: str
    type: str  # a bare DECIMAL arrives as text, and is then sized to hold its values
    kind: Kind
    problem: str | None = None  # why it can be carried along as text, but have no role

    @property
    def column(self) -> Column:
        return Column(self.name, self.kind, Name(self.name))


@dataclass(frozen=True)
class Inputs:
    """The tables and files that a source reads."""

    tables: frozenset[Name] = frozenset()  # tables and views, each as `Database.find` names it
    paths: frozenset[str] = frozenset()  # absolute paths of files and folders, and globs
    is_complete: bool = True  # False if it may read others, as through a function

    def __or__(self, other: Inputs) -> Inputs:
        is_complete = self.is_complete and other.is_complete
        return Inputs(self.tables | other.tables, self.paths | other.paths, is_complete)


def nested(select: Sql) -> Sql:
    """A query, to stand where a table does."""
    return Sql(f"({select})")


def kinds_by_type(**types: str) -> dict[str, Kind]:
    """An engine's types, from a comma-separated list for each kind."""
    return {name: cast(Kind, kind) for kind, names in types.items() for name in names.split(",")}


def parse_name(text: str, *, fold: bool = False) -> Name:
    """Read `[schema.]name`. With `fold`, plain unquoted parts go to lower case, as in SQL."""
    found = list(_NAME_PART.finditer(text))
    if not 1 <= len(found) <= 3 or "".join(part[0] for part in found) != text:
        raise InputError(f"{text!r} is not a name of the form [schema.]table.")
    *schema, name = (
        quoted.replace('""', '"') or ticked or (bare.lower() if fold and _is_plain(bare) else bare)
        for quoted, ticked, bare in (part.groups("") for part in found)
    )
    return Name(name, tuple(schema))


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def free_names(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """Names for users' columns beside `taken` ones: distinct, and short enough for any engine."""
    used, free = {name.casefold() for name in taken}, []
    for name in names:
        wanted = f"source_{name}" if name.casefold() in used else name
        candidate, copy = wanted, 1
        while candidate.casefold() in used or len(candidate.encode()) > NAME_BYTES:
            candidate = f"{wanted.encode()[: NAME_BYTES - 5].decode(errors='ignore')}_{copy}"
            copy += 1
        used.add(candidate.casefold())
        free.append(candidate)
    return free
