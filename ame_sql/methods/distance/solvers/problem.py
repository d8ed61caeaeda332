"""What a solver is given, and what it gives back."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]

TIED = 1 + 1e-6  # distances within this factor are equal but for rounding


@dataclass(frozen=True)
class Points:
    """One arm, in any row order. Every value is finite."""

    position: Floats  # [n, d]; distance is Euclidean, and d == 1 is a score
    bounded: Floats  # [n, m]; the values that calipers limit
    stratum: Ints  # non-negative; a pair stays within one
    draw: Ints  # distinct; the only tie-break


@dataclass(frozen=True)
class Problem:
    focal: Points
    others: Points
    widths: Floats  # [m]; the most that a pair may differ in each bounded column
    max_distance: float  # inf for none

    @property
    def on_line(self) -> bool:
        return self.focal.position.shape[1] == 1 and not len(self.widths)


class Pairs(NamedTuple):
    """Row indices into each arm, and the distance between the two."""

    focal: Ints
    other: Ints
    distance: Floats


class Groups(NamedTuple):
    """Focal units that share their neighbours. A group is known by one of them, its centre."""

    focal: Ints  # the rows that have a neighbour
    centre: Ints  # of each of those
    n_pairs: Ints  # how many neighbours it would have with ties broken
    total: Floats  # and their total distance
    neighbours: Pairs  # of each centre, at their distance to the group's nearest focal unit


# Sorting on several keys, several times faster than `np.lexsort`.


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
