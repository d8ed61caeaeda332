"""The names of stored tables, and the checks on them before any work."""

from collections.abc import Iterable, Mapping

from ame_sql.db.database import LONE_MARK, MARK, Database
from ame_sql.db.values import NAME_BYTES, Name, Sql, parse_name
from ame_sql.errors import InputError


def table_of(prefix: Name, table: str) -> Name:
    return Name(f"{prefix.name}_{table}" if table else prefix.name, prefix.schema)


def claim(db: Database, into: str, tables: Iterable[str] = ("",)) -> Name:
    """Check that the tables under `into` can be written. Returns the prefix."""
    prefix = db.claim(parse_name(into, fold=True))
    names = [table_of(prefix, table) for table in tables]
    for name in names:
        if len(name.name.encode()) > NAME_BYTES:
            raise InputError(f"into is too long: {name.name} is over {NAME_BYTES} bytes.")
    found = db.find_ours(names, LONE_MARK if names == [prefix] else MARK)
    for name in names:
        db.check_writable(name, found.get(name))
    return prefix


def publish(db: Database, prefix: Name, selects: Mapping[str, Sql]) -> dict[str, Name]:
    """Store the tables of a result, and give their names."""
    names = {table: table_of(prefix, table) for table in selects}
    db.publish(prefix, names, selects)
    return names
