"""The queries that read a result's rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ame_sql.db.database import Database
from ame_sql.db.values import Record, Sql, free_names, nested
from ame_sql.store.home import Home
from ame_sql.store.layout import COLUMNS
from ame_sql.store.origin import read_unchanged, reopen

INTERNAL = ("position", "design")  # columns of the small tables that users are not shown
_ORDER = {
    "units": ["unit_id"],
    "scores": ["unit_id"],
    "value": ["position"],
    "groups": ["group_id"],
    "members": ["group_id", "unit_id"],
    "iterations": ["iteration"],
    "effects": ["position"],
    "balance": ["position"],
}


def ordered(db: Database, home: Home, table: str, hidden: tuple[str, ...] = ()) -> Sql:
    """A query for one of a result's tables, in its fixed order."""
    name = home.tables[table]
    columns = {column.name: column for column in db.columns(name)}
    order = [columns[column] for column in _ORDER.get(table, ())]
    shown = [column for column in columns if column not in hidden]
    return db.sql("result/read", table=name, columns=shown, order=order)


def public_rows(db: Database, home: Home, table: str) -> Sql:
    """The rows and columns of the frame of that name."""
    return ordered(db, home, table, INTERNAL if table in COLUMNS else ())


def matched_rows(
    db: Database, home: Home, run: Record, given: Any, *, view: bool = False, in_order: bool = False
) -> Sql:
    """The matched rows of the run's source, or of the one `given` in its place."""
    source, roles = reopen(db, run, given)
    if not view:  # one copy, so that the rows returned are the rows checked
        source = source.settled()
    id_column = read_unchanged(source, replace(roles, keep=()), run).columns.id
    assert id_column
    used = [*source.columns, id_column]
    return db.sql(
        "result/matched_data",
        rows=nested(source.query(used)) if view else source.select(used),
        columns=source.columns,
        names=free_names([column.name for column in source.columns], ["group_id", "weight"]),
        id=id_column,
        units=home.tables["units"],
        in_order=in_order,
    )
