"""Sorting on several keys, several times faster than `np.lexsort`."""

import numpy as np

from ame_sql.distance.solvers.problem import Flags, Floats, Ints

_SMALL = 2**31


def order_by(stratum: Ints, value: Floats | Ints | None, draw: Ints) -> Ints:
    """The rows by stratum, then value, then draw."""
    order = np.argsort(draw if value is None else value).astype(np.int32)
    if value is not None:
        _break_ties(order, changes(value[order]), draw)
    return grouped(order, stratum[order]) if changes(stratum)[1:].any() else order


def grouped(rows: Ints, group: Ints) -> Ints:
    """The rows by their non-negative group, and within one as they were."""
    if group.max(initial=0) >= _SMALL:
        group = np.unique(group, return_inverse=True)[1]
    packed = np.left_shift(group, 32, dtype=np.int64)  # a plain sort beats a stable argsort
    packed |= np.arange(len(rows), dtype=np.int32)
    packed.sort()
    packed &= _SMALL - 1
    return rows[packed]


def changes(values: Flags | Floats | Ints) -> Flags:
    """Which values differ from the one before; the first does."""
    changed = np.ones(len(values), dtype=bool)
    changed[1:] = values[1:] != values[:-1]
    return changed


def _break_ties(order: Ints, is_first: Flags, draw: Ints) -> None:
    tied = ~(is_first & np.append(is_first[1:], True))
    rows, run = order[tied], np.cumsum(is_first[tied], dtype=np.int32)
    by_draw = np.argsort(draw[rows]).astype(np.int32)
    order[tied] = grouped(rows[by_draw], run[by_draw])
