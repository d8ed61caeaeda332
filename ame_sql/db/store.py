"""Stored tables: all of a prefix change at once, and only ever tables that ame_sql made."""

from collections.abc import Iterable, Mapping
from typing import Literal

from ame_sql.db.database import Database
from ame_sql.db.values import NAME_BYTES, Name, Record, Sql, parse_name
from ame_sql.errors import InputError

MARK = "Made by ame_sql, which may replace it."
# A table stored on its own may have the name of a result's table. Neither replaces the other.
_LONE_MARK = "Made by ame_sql on its own, and replaced if it is made again."


def table_of(prefix: Name, table: str) -> Name:
    return Name(f"{prefix.name}_{table}" if table else prefix.name, prefix.schema)


def claim(db: Database, into: str, tables: Iterable[str] = ("",)) -> Name:
    """Check, before any work, that the tables under `into` can be written. Returns the prefix."""
    prefix = db.claim(parse_name(into, fold=True))
    for table in tables:
        name = table_of(prefix, table)
        if len(name.name.encode()) > NAME_BYTES:
            raise InputError(f"into is too long: {name.name} is over {NAME_BYTES} bytes.")
        db.check_writable(name, _find_ours(db, name, _mark_of(table)))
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
            found = _find_ours(db, name, _mark_of(table))
            if found and found["is_table"] != (kind == "table"):
                raise InputError(f"{name} exists and is not a {kind}. Drop it, or change into.")
        for table, name in names.items():
            db.replace(name, selects[table], kind)
            mark = _mark_of(table)
            if (found := db.find(name)) and mark not in (found["comment"] or ""):
                db.execute("db/mark", name=name, mark=mark, is_view=kind == "view")
    return names


def remove(db: Database, names: Iterable[Name]) -> None:
    with db.atomic():
        for name in [name for name in names if _find_ours(db, name, MARK)]:
            db.execute("db/drop", table=name)


def _mark_of(table: str) -> str:
    return MARK if table else _LONE_MARK


def _find_ours(db: Database, name: Name, mark: str) -> Record | None:
    found = db.find(name)
    if found and mark not in (comment := found["comment"] or ""):
        is_ours = MARK in comment or _LONE_MARK in comment
        maker = "made by ame_sql for another purpose" if is_ours else "not made by ame_sql"
        raise InputError(
            f"{name} exists and was {maker}, so it is left alone. Choose another name for into."
        )
    return found
