"""The ids that a source has no column for: a key of several columns, and the row number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from ame_sql.db.values import Column, Name

ROW_NUMBER = Column("row number", "integer", Name("row_number"))


@dataclass(frozen=True)
class Key(Column):
    """Several columns as one text, such as `north|17`; see sql/data/source.sql."""

    parts: Sequence[Column]


def parts_of(column: Column) -> Sequence[Column]:
    return column.parts if isinstance(column, Key) else [column]


def key_text(values: Iterable[object]) -> str:
    """The text that a `Key` gives these values."""
    return "|".join(_text(value).replace("\\", "\\\\").replace("|", "\\|") for value in values)


def _text(value: object) -> str:
    if isinstance(value, datetime):
        moment = value.astimezone(UTC) if value.tzinfo else value
        text = f"{moment:%Y-%m-%d %H:%M:%S.%f}".rstrip("0").removesuffix(".")
        return text.removesuffix(" 00:00:00")
    if hasattr(value, "item"):  # one of numpy's
        return _text(value.item())
    if isinstance(value, float | Decimal):
        return str(int(value)) if value % 1 == 0 else str(value).rstrip("0")
    return str(value).lower() if isinstance(value, bool) else str(value)
