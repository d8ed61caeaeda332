"""Stored tables: all of a prefix change at once, and only ever tables that ame_sql made."""

from collections.abc import Iterable, Mapping
from typing import Literal

from ame_sql.db.database import Database
from ame_sql.db.values import NAME_BYTES, Name, Sql, parse_name
from ame_sql.errors import InputError

MARK = "Made by ame_sql, which may replace it."


def table_of(prefix: Name, table: str) -> Name:
    return Name(f"{prefix.name}_{table}" if table else prefix.name, prefix.schema)


def claim(db: Database, into: str, tables: Iterable[str] = ("",)) -> Name:
    """Check, before any work, that the tables under `into` can be written. Returns the prefix."""
    prefix = db.claim(parse_name(into, fold=True))
    for name in (table_of(prefix, table) for table in tables):
        if len(name.name.encode()) > NAME_BYTES:
            raise InputError(f"into is too long: {name.name} is over {NAME_BYTES} bytes.")
        _check_ours(db, name)
    return prefix


def publish(
    db: Database,
    prefix: Name,
    selects: Mapping[str, Sql],
    kind: Literal["table", "view"] = "table",
) -> dict[str, Name]:
    names = {table: table_of(prefix, table) for table in selects}
    with db.atomic():
        for table, name in names.items():
            _check_ours(db, name)
            db.replace(name, selects[table], kind)
            if (found := db.find(name)) and found["comment"] != MARK:
                db.execute("db/mark", name=name, mark=MARK, is_view=kind == "view")
    return names


def remove(db: Database, names: Iterable[Name]) -> None:
    with db.atomic():
        for name in names:
            _check_ours(db, name)
            db.execute("db/drop", table=name)


def _check_ours(db: Database, name: Name) -> None:
    if (found := db.find(name)) and MARK not in (found["comment"] or ""):
        raise InputError(
            f"{name} exists and was not made by ame_sql, so it is left alone. "
            "Choose another name for into."
        )
