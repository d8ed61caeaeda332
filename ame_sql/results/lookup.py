"""Finds a unit by its id, however the caller typed or spelled that."""

from datetime import datetime
from decimal import Decimal, InvalidOperation

from ame_sql.data.levels import spelling
from ame_sql.db.database import Database
from ame_sql.db.values import Kind, Name, Record
from ame_sql.errors import InputError


def find_unit(db: Database, units: Name, kind: Kind, id: object) -> tuple[str, Record]:
    """The id as text that a column of this kind can be compared with, and the unit's row."""
    text = str(id)
    if kind in ("integer", "float", "decimal"):
        text = _as_number(spelling(id), is_whole=kind == "integer")
    if kind in ("time", "instant"):
        text = _as_moment(text)
    for unit in db.records("result/unit", units=units, id=text, kind=kind) if text else ():
        return text, unit
    raise InputError(f"No unit has the id {id!r}.")


def _as_moment(text: str) -> str:
    try:
        return str(datetime.fromisoformat(text))
    except ValueError:
        return ""


def _as_number(text: str, *, is_whole: bool) -> str:
    """The text if a number column could hold it, else nothing."""
    try:
        value = Decimal(text)
    except InvalidOperation:
        return ""
    if not value.is_finite() or (is_whole and (value != int(value) or abs(value) >= 2**63)):
        return ""
    return str(int(value)) if value == int(value) else str(value)
