"""The units that reach a node. A cut is a feature and a threshold, numbered in that order."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ame_sql.compiled import kernel
from ame_sql.policy.search.fixed_point import IMPOSSIBLE, Integers, Mask, Ranks


@dataclass(frozen=True)
class Margins:
    """Sums over all of a node's units, and over those to the right of each cut."""

    total: Integers
    right: Integers

    def values(self, min_leaf: int) -> Integers:
        """The value of each cut with a leaf on either side."""
        return leaf_values(self.total - self.right, min_leaf) + leaf_values(self.right, min_leaf)


@dataclass(frozen=True)
class Cells:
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

    @cached_property
    def margins(self) -> Margins:
        return Margins(self.sums.sum(axis=0), _right_sums(self.ranks, self.sums, self.starts))

    def goes_left(self, cut: int) -> Mask:
        feature, threshold = locate(cut, self.starts)
        left: Mask = self.ranks[feature] <= threshold
        return left

    def where(self, kept: Mask) -> "Cells":
        rows = np.flatnonzero(kept)
        return replace(self, ranks=self.ranks.take(rows, axis=1), sums=self.sums.take(rows, axis=0))

    def sides(self, cut: int) -> tuple["Cells", "Cells"]:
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
def _right_sums(ranks: Ranks, sums: Integers, starts: Integers) -> Integers:
    slots = sums.shape[1]
    right = np.zeros((starts[-1], slots), np.int64)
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
