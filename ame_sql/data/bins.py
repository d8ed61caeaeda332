"""Left-closed bins of a number, date or time column. A binned column keeps its raw values too."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from ame_sql.data import limits
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Sql
from ame_sql.errors import InputError

_EPOCH = datetime(1970, 1, 1)
_AT_ONCE = 400  # columns; Postgres returns at most 1,664 values in a row


@dataclass(frozen=True)
class Bins:
    cuts: Sequence[float]  # ascending; seconds since 1970 for a date
    is_time: bool
    origin: float  # raw values are stored less this, so that their squares keep their precision
    is_binary: bool = False  # are the raw values all 0 or 1?

    def single(self, cut: float) -> float | None:
        """The 32-bit float that prints as this cut but lies below it, if there is one."""
        single = np.float32(cut) if abs(cut) < 1e38 else np.float32(0)
        return float(single) if float(single) < cut == float(str(single)) else None

    def label(self, place: int) -> str:
        low = "(-inf" if place == 0 else f"[{self._show(self.cuts[place - 1])}"
        return f"{low}, {'inf' if place == len(self.cuts) else self._show(self.cuts[place])})"

    def _show(self, cut: float) -> str:
        if self.is_time:
            return str(_EPOCH + timedelta(seconds=cut)).removesuffix(" 00:00:00")
        return repr(cut).removesuffix(".0")


def make_bins(db: Database, rows: Name | Sql, column: Column, asked: int | Sequence[Any]) -> Bins:
    check_binnable(column)
    if isinstance(asked, int):
        cuts = [row["cut"] for row in db.records("data/quantiles", rows=rows, x=column, n=asked)]
    else:
        cuts = [_cut_point(column, cut) for cut in asked]
    # The outer bins are open-ended, so an infinite cut says nothing more.
    finite = sorted({cut for cut in cuts if math.isfinite(cut)})
    if not finite:
        raise InputError(f"bins: {column.name!r} has no finite value or cut point to bin by.")
    return Bins(finite, column.is_time, finite[len(finite) // 2])


def whole_ranges(db: Database, rows: Name | Sql, columns: Sequence[Column]) -> dict[str, Bins]:
    """One bin for each column that varies: its code says only whether it has a value."""
    ranges = {}
    for start in range(0, len(columns), _AT_ONCE):
        batch = columns[start : start + _AT_ONCE]
        found = db.record("data/ranges", rows=rows, columns=batch, limit=limits.MAGNITUDE)
        for at, column in enumerate(batch):
            low, high, mean = (found[f"{name}{at}"] for name in ("low", "high", "mean"))
            if low != high:
                limits.check_magnitude(column.name, max(-low, high))
                # A round origin is the same on every engine, whatever the mean's last digits.
                step = 2.0 ** (math.frexp(high - low)[1] - 8)
                is_binary = (low, high, found[f"between{at}"]) == (0, 1, 0)
                origin = 0.0 if is_binary else round(mean / step) * step
                ranges[column.name] = Bins([], column.is_time, origin, is_binary)
    return ranges


def check_binnable(column: Column) -> None:
    if not column.is_number and not column.is_time:
        raise InputError(f"bins: {column.name!r} is not a number or date column. Cast it to one.")


def _cut_point(column: Column, cut: float | str) -> float:
    if column.is_number and isinstance(cut, float):
        return cut
    if column.is_time and isinstance(cut, str):
        try:
            moment = datetime.fromisoformat(cut)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            pass
    wanted = "dates such as '2024-01-31'" if column.is_time else "numbers"
    raise InputError(f"bins: the cut points of {column.name!r} must be {wanted}; got {cut!r}.")
