"""Depth 2 from the sums to the right of every two cuts, for features with few values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ame_sql.compiled import kernel
from ame_sql.policy.search.cells import Cells, Margins, leaf_values
from ame_sql.policy.search.fixed_point import IMPOSSIBLE, Integers, Ranks


@dataclass(frozen=True)
class Pairs:
    total: Integers
    table: Integers  # [slot, cut, cut]

    @classmethod
    def of(cls, cells: Cells) -> "Pairs":
        table = _tabulate(np.ascontiguousarray(cells.ranks.T), cells.sums, cells.starts)
        return cls(cells.sums.sum(axis=0), _accumulate(table, cells.starts))

    @classmethod
    def of_grids(cls, grids: Mapping[tuple[int, int], Integers], starts: Integers) -> "Pairs":
        """From the sums at every two levels of features j <= k."""
        total = grids[0, 0].sum(axis=(0, 1))
        table = np.zeros((starts[-1], starts[-1], len(total)), np.int64)
        for k in range(len(starts) - 1):
            for j in range(k + 1):
                table[starts[j] : starts[j + 1], starts[k] : starts[k + 1]] = grids[j, k][1:, 1:]
        return cls(total, _accumulate(table, starts))

    def __add__(self, other: "Pairs") -> "Pairs":
        return Pairs(self.total + other.total, self.table + other.table)

    def __sub__(self, other: "Pairs") -> "Pairs":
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
