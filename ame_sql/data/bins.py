"""Which numbers and dates are measures, and where their bins are cut."""

import math
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ame_sql.data import limits
from ame_sql.data.levels import Bins, Tally
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Sql
from ame_sql.errors import InputError

DEFAULT_BINS = 5
_FEW_VALUES = 10
_FIRST_ROWS = 500
_SAMPLE_ROWS = 10_000
_AT_ONCE = 400  # columns; Postgres returns at most 1,664 values in a row
_DAY = 86_400
_PERIODS = {
    "day": ("D", 1),
    "week": ("D", 7),
    "month": ("M", 1),
    "quarter": ("M", 3),
    "year": ("M", 12),
}


def check_binnable(column: Column) -> None:
    if not column.is_number and not column.is_time:
        raise InputError(f"bins: {column.name!r} is not a number or date column. Cast it to one.")


# Bins that were asked for


def make_bins(
    db: Database, rows: Name | Sql, column: Column, asked: int | str | Sequence[Any]
) -> Bins:
    check_binnable(column)
    if isinstance(asked, int):
        cuts = [row["cut"] for row in db.records("data/quantiles", rows=rows, x=column, n=asked)]
    elif isinstance(asked, str):
        cuts = _calendar_cuts(db, rows, column, asked)
    else:
        cuts = [_cut_point(column, cut) for cut in asked]
    return _bins(column, cuts)


def _bins(column: Column, cuts: Collection[float]) -> Bins:
    # The outer bins are open-ended, so an infinite cut says nothing more.
    finite = sorted({cut for cut in cuts if math.isfinite(cut)})
    if not finite:
        raise InputError(f"bins: {column.name!r} has no finite value or cut point to bin by.")
    return Bins(finite, column.is_time, finite[len(finite) // 2])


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


def _calendar_cuts(db: Database, rows: Name | Sql, column: Column, period: str) -> list[float]:
    """The start and end of every period that has a row."""
    if not column.is_time:
        raise InputError(f"bins: {column.name!r} is not a date, so it has no {period}. Give cuts.")
    unit, length = _PERIODS[period]
    days = db.arrays("data/days", rows=rows, column=column)["day_number"].astype(np.int64)
    steps = days.astype("M8[D]").astype(f"M8[{unit}]").astype(np.int64)
    since_start = (steps + 3 * (period == "week")) % length  # 1970 began on a Thursday
    starts = np.unique(steps - since_start)
    if len(starts) > limits.PERIODS:
        raise InputError(
            f"bins: {column.name!r} spans {len(starts):,} {period}s; the limit is "
            f"{limits.PERIODS:,}. Give a longer period."
        )
    ends = np.union1d(starts, starts + length).astype(f"M8[{unit}]").astype("M8[s]")
    ends = ends[(ends >= np.datetime64(datetime.min)) & (ends <= np.datetime64(datetime.max))]
    return [float(seconds) for seconds in ends.astype(np.int64)]


# Bins that the run chooses


def evident_measures(db: Database, rows: Name | Sql, columns: Sequence[Column]) -> list[Column]:
    """Those that a few rows show to be measures, whose values then need never be counted."""
    found = _fetch(db, rows, columns, _FIRST_ROWS)
    return [c for c in columns if _has_many(c, np.unique(found[c][~np.isnan(found[c])]).tolist())]


def is_measure(tally: Tally, column: Column) -> bool:
    """Has it too many values to be read as categories?"""
    distinct = tally.distinct(column)
    if distinct <= _FEW_VALUES:
        return False
    if (
        distinct > limits.LEVELS_UNASKED
        or distinct >= 0.8 * tally.present(column)
        or column.is_time
    ):
        return True
    labels = [] if column.kind == "integer" else tally.examples(column, distinct)
    return _has_many(column, [label for label in labels if isinstance(label, int | float)])


def _has_many(column: Column, values: Sequence[float]) -> bool:
    are_whole = not column.is_time and not any(value % 1 for value in values)
    return len(values) > (limits.LEVELS_UNASKED if are_whole else _FEW_VALUES)


def measure_bins(
    db: Database, rows: Name | Sql, columns: Sequence[Column], count: int, **draw: Any
) -> dict[str, Bins]:
    """`count` bins for each measure, at quantiles of the rows that `draw` (id, salt) puts first."""
    bins = {}
    for column, sample in _fetch(db, rows, columns, _SAMPLE_ROWS, **draw).items():
        values, sizes = np.unique(sample[~np.isnan(sample)], return_counts=True)
        if len(values) <= _FEW_VALUES and len(sample) == _SAMPLE_ROWS:  # its other values are rare
            found = db.arrays("data/value_counts", rows=rows, column=column)
            values, sizes = found["x"], found["n_rows"]
        starts = _bin_starts(sizes, count)
        cuts = [_round_cut(column, float(values[at - 1]), float(values[at])) for at in starts]
        bins[column.name] = _bins(column, cuts or values.tolist())
    return bins


def _fetch(
    db: Database, rows: Name | Sql, columns: Sequence[Column], most: int, **draw: Any
) -> dict[Column, NDArray[np.float64]]:
    if not columns:
        return {}
    found = db.arrays("data/numbers", rows=rows, columns=columns, most=most, draw=draw)
    return {column: found[f"x{at}"].astype(float) for at, column in enumerate(columns)}


def _bin_starts(sizes: NDArray[Any], count: int) -> list[int]:
    """The index of the value that opens each bin but the first, given each value's rows.

    A value with more than a bin's share counts as one share, so the rest get the other bins.
    """
    if len(sizes) <= count:
        return list(range(1, len(sizes)))
    largest = np.sort(sizes)[::-1][:count]
    share = ((sizes.sum() - largest.cumsum() + largest) / np.arange(count, 0, -1)).min()
    below = np.minimum(sizes, share).cumsum()[:-1]
    return sorted({1 + int(np.abs(below - k * share).argmin()) for k in range(1, count)})


def _round_cut(column: Column, below: float, value: float) -> float:
    """The roundest point that is above `below` and at most `value`."""
    if column.is_time:
        points = [value // step * step for step in (_DAY, 3_600, 60, 1)]
    else:
        if column.kind == "float":
            below, value = _as_printed(below), _as_printed(value)
        exact = Decimal(repr(value))
        points = [0.0, *(float(Context(n, ROUND_FLOOR).plus(exact)) for n in range(1, 17))]
    return next((point for point in points if below < point <= value), value)


def _as_printed(value: float) -> float:
    """A 32-bit float is binned by the digits that it prints as; see `Bins.single`."""
    is_single = abs(value) < 1e38 and float(np.float32(value)) == value
    return max(value, float(str(np.float32(value)))) if is_single else value


# Numbers that keep their values


def whole_ranges(
    db: Database, rows: Name | Sql, columns: Sequence[Column], **draw: Any
) -> dict[str, Bins]:
    """One bin for each column that varies: its code says only whether it has a value."""
    ranges = {}
    for start in range(0, len(columns), _AT_ONCE):
        batch = columns[start : start + _AT_ONCE]
        found = db.record("data/ranges", rows=rows, columns=batch)
        samples = _fetch(db, rows, batch, _FIRST_ROWS, **draw)
        for at, column in enumerate(batch):
            low, high = found[f"low{at}"], found[f"high{at}"]
            if low != high:
                limits.check_magnitude(column.name, max(-low, high), is_covariate=True)
                is_binary = (low, high, found[f"between{at}"]) == (0, 1, 0)
                origin = 0.0 if is_binary else _origin(samples[column], low)
                ranges[column.name] = Bins([], column.is_time, origin, is_binary)
    return ranges


def _origin(sample: NDArray[np.float64], otherwise: float) -> float:
    """A round value near the median, which no outlier can move far from the other values."""
    values = sample[~np.isnan(sample)]
    if not len(values):
        return otherwise
    low, median, high = map(float, np.quantile(values, [0.25, 0.5, 0.75]))
    step = math.ldexp(1, max(math.frexp(high - low)[1] - 8, -1000))
    return round(median / step) * step if high > low else median
