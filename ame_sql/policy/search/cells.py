"""What a search works on: a node's units as cells, or as sums over pairs of cuts.

A cut is a feature and a threshold, numbered in that order. `sums` are arrays whose last axis holds
each action's gain over action 0, and then the number of units.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ame_sql.compiled import kernel

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Ranks = NDArray[np.int32]

BITS = 58  # no tree's value passes 2**BITS
IMPOSSIBLE = -(2**61)  # stays below any value when one is added, and two do not overflow


@dataclass(frozen=True)
class FixedPoint:
    """Rewards as integers, whose sums are exact and so the same in any order."""

    exponent: int
    tolerance: int  # values this close tie

    @classmethod
    def fitting(cls, partitions: Iterable[tuple[Floats, Floats | Integers]]) -> FixedPoint:
        """For the (rewards, counts) of one or more ways to divide the same units into cells."""
        size = rounding = 0.0
        cells = 0
        for rewards, counts in partitions:
            size = max(size, float(np.abs(_gains(rewards)).sum()))
            if not math.isfinite(size) or not np.isfinite(rewards).all():
                raise ValueError("Rewards and their sums must be finite.")
            # An engine's error in a cell's sum grows with the units that it added up.
            errors = np.abs(rewards) * ((4 + counts[..., None] / 16) * math.ulp(1.0))
            rounding = max(rounding, float(errors.sum()))
            cells = max(cells, counts.size)
        exponent = BITS - math.frexp(max(size, rounding))[1]
        return cls(exponent, math.ceil(math.ldexp(rounding, exponent)) + 2 * cells)

    def sums(self, rewards: Floats, counts: Floats | Integers) -> Integers:
        sums = np.empty((*counts.shape, rewards.shape[-1] + 1), np.int64)
        sums[..., :-1] = np.rint(np.ldexp(_gains(rewards), self.exponent))
        sums[..., -1] = counts
        return sums

    def reward(self, value: int, rewards: Floats) -> float:
        """A tree's value in the units of these cells' rewards."""
        first = rewards[..., 0]
        return math.fsum([*first[first != 0].tolist(), math.ldexp(value, -self.exponent)])


def _gains(rewards: Floats) -> Floats:
    return rewards - rewards[..., :1]


@dataclass(frozen=True)
class Margins:
    """Sums over all of a node's units, and over those to the right of each cut."""

    total: Integers
    right: Integers

    def values(self, min_leaf: int) -> Integers:
        """The value of each cut with a leaf on either side."""
        return _split_values(self.total, self.right, min_leaf)


@dataclass(frozen=True)
class Cells:
    """The units that reach a node."""

    ranks: Ranks
    sums: Integers
    starts: Integers  # each feature's first cut, and then the number of cuts
    threads: int | None = None  # the most that a search of them may use

    @property
    def actions(self) -> int:
        return int(self.sums.shape[1] - 1)

    @cached_property
    def levels(self) -> list[int]:
        return [int(cuts) + 1 for cuts in np.diff(self.starts)]

    @property
    def total(self) -> Integers:
        return np.array([column.sum() for column in self.sums.T])

    @cached_property
    def margins(self) -> Margins:
        right = np.zeros((self.starts[-1], self.actions + 1), np.int64)  # numpy's pages are huge
        return Margins(self.total, _right_sums(self.ranks, self.sums, self.starts, right))

    def right_of(self, feature: int) -> Integers:
        return self.margins.right[self.starts[feature] : self.starts[feature + 1]]

    def goes_left(self, cut: int) -> Mask:
        feature, threshold = locate(cut, self.starts)
        left: Mask = self.ranks[feature] <= threshold
        return left

    def where(self, kept: Mask) -> Cells:
        rows = np.flatnonzero(kept)
        return replace(self, ranks=self.ranks.take(rows, axis=1), sums=self.sums.take(rows, axis=0))

    def sides(self, cut: int) -> tuple[Cells, Cells]:
        left = self.goes_left(cut)
        return self.where(left), self.where(~left)


def first_cuts(levels: Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(levels - 1)]).astype(np.int64)


def locate(cut: int, starts: Integers) -> tuple[int, int]:
    """A cut's feature and threshold."""
    feature = int(starts.searchsorted(cut, side="right")) - 1
    return feature, cut - int(starts[feature])


@kernel
def leaf_values(sums: Integers, min_leaf: int) -> Integers:
    """The value of each row of sums as one leaf."""
    values = np.empty(len(sums), np.int64)
    for row in range(len(sums)):
        best = sums[row, 0]
        for action in range(1, sums.shape[1] - 1):
            best = max(best, sums[row, action])
        values[row] = best if sums[row, -1] >= min_leaf else IMPOSSIBLE
    return values


@kernel
def _split_values(total: Integers, right: Integers, min_leaf: int) -> Integers:
    values = np.full(len(right), IMPOSSIBLE)
    for cut in range(len(right)):
        if min_leaf <= right[cut, -1] <= total[-1] - min_leaf:
            on_left = on_right = IMPOSSIBLE
            for action in range(len(total) - 1):
                on_left = max(on_left, total[action] - right[cut, action])
                on_right = max(on_right, right[cut, action])
            values[cut] = on_left + on_right
    return values


@kernel
def _right_sums(ranks: Ranks, sums: Integers, starts: Integers, right: Integers) -> Integers:
    slots = sums.shape[1]
    for feature in range(len(ranks)):
        start = starts[feature]
        for row in range(len(sums)):
            if ranks[feature, row]:
                for slot in range(1, slots):
                    right[start + ranks[feature, row] - 1, slot] += sums[row, slot]
        for cut in range(starts[feature + 1] - 2, start - 1, -1):
            for slot in range(1, slots):
                right[cut, slot] += right[cut + 1, slot]
    return right


# Depth 2 from the sums to the right of every two cuts, for features with few values.


@dataclass(frozen=True)
class Pairs:
    total: Integers
    table: Integers  # [slot, cut, cut]

    @classmethod
    def of(cls, cells: Cells) -> Pairs:
        table = _tabulate(np.ascontiguousarray(cells.ranks.T), cells.sums, cells.starts)
        return cls(cells.total, _accumulate(table, cells.starts))

    @classmethod
    def of_grids(cls, grids: Mapping[tuple[int, int], Integers], starts: Integers) -> Pairs:
        """From the sums at every two levels of features j <= k."""
        total = grids[0, 0].sum(axis=(0, 1))
        table = np.zeros((starts[-1], starts[-1], len(total)), np.int64)
        for k in range(len(starts) - 1):
            for j in range(k + 1):
                table[starts[j] : starts[j + 1], starts[k] : starts[k + 1]] = grids[j, k][1:, 1:]
        return cls(total, _accumulate(table, starts))

    def __add__(self, other: Pairs) -> Pairs:
        return Pairs(self.total + other.total, self.table + other.table)

    def __sub__(self, other: Pairs) -> Pairs:
        return Pairs(self.total - other.total, self.table - other.table)

    @property
    def margins(self) -> Margins:
        return Margins(self.total, self.table.diagonal(axis1=1, axis2=2).T.copy())

    def sides(self, cut: int) -> tuple[Margins, Margins]:
        whole = self.margins
        right = Margins(whole.right[cut], self.table[:, cut].T.copy())
        return Margins(whole.total - right.total, whole.right - right.right), right

    def values(self, min_leaf: int) -> Integers:
        """The value of each cut with the best leaf or split on either side."""
        right = self.margins.right
        splits = _best_splits(self.total, right.T.copy(), self.table, min_leaf)
        values: Integers = np.maximum(splits[0], leaf_values(self.total - right, min_leaf))
        values += np.maximum(splits[1], leaf_values(right, min_leaf))
        return values


@kernel
def _tabulate(ranks: Ranks, sums: Integers, starts: Integers) -> Integers:
    """Sums just right of every two cuts, above the diagonal; `ranks` is [row, feature].

    The lowest level is right of no cut, which spares three quarters of the work on binary data.
    """
    cuts, slots = starts[-1], sums.shape[1]
    table = np.zeros((cuts, cuts, slots), np.int64)
    passed = np.empty(ranks.shape[1], np.uint64)
    for row in range(len(ranks)):
        found = 0
        for feature in range(ranks.shape[1]):
            passed[found] = starts[feature] + ranks[row, feature] - 1
            found += ranks[row, feature] > 0
        for slot in range(1, slots):
            amount = sums[row, slot]
            for first in range(found):
                line = table[passed[first]]
                for second in range(np.uint64(first), np.uint64(found)):
                    line[passed[second], slot] += amount
    return table


@kernel
def _accumulate(upper: Integers, starts: Integers) -> Integers:
    """Turn sums just right of two cuts into sums anywhere right of them."""
    cuts, _, slots = upper.shape
    table = np.zeros((slots, cuts, cuts), np.int64)
    for slot in range(1, slots):
        for j in range(len(starts) - 1):
            for first in range(starts[j + 1] - 1, starts[j] - 1, -1):
                for k in range(j, len(starts) - 1):
                    running = 0
                    for second in range(starts[k + 1] - 1, starts[k] - 1, -1):
                        running += upper[first, second, slot]
                        later = table[slot, first + 1, second] if first + 1 < starts[j + 1] else 0
                        table[slot, first, second] = running + later
        for first in range(cuts):
            for second in range(first):
                table[slot, first, second] = table[slot, second, first]
    return table


@kernel
def _best_splits(total: Integers, right: Integers, table: Integers, min_leaf: int) -> Integers:
    """The value of the best split on the left of each cut, and on its right."""
    slots, cuts = right.shape
    best = np.empty((2, cuts), np.int64)
    leaves = np.empty((4, cuts), np.int64)
    for root in range(cuts):
        leaves.fill(0)  # action 0
        for slot in range(1, slots):
            beyond, whole = right[slot, root], total[slot]
            for child in range(cuts):
                both, one = table[slot, root, child], right[slot, child]
                quarters = (whole - beyond - one + both, one - both, beyond - both, both)
                if slot < slots - 1:
                    for leaf in range(4):
                        leaves[leaf, child] = max(leaves[leaf, child], quarters[leaf])
                else:
                    for leaf in range(4):
                        if quarters[leaf] < min_leaf:
                            leaves[leaf, child] = IMPOSSIBLE
        for side in range(2):
            value = IMPOSSIBLE
            for child in range(cuts):
                value = max(value, leaves[2 * side, child] + leaves[2 * side + 1, child])
            best[side, root] = value
    return best
