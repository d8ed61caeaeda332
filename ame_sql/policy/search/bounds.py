"""Bounds on the trees of depth 2 whose root and child each split within a block of ranks.

Values here are gains over the best action for everyone. A cell in the root's block may be on either
side, so it counts on a side only where it gains. A cell in the child's block may be in either leaf,
so it gets its best action.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ame_sql.compiled import kernel
from ame_sql.policy.search.cells import IMPOSSIBLE, Cells, Integers, Mask, Ranks

_MOST_KEPT = 5_000_000  # cells, over the orders that are kept for a second use
_FEW_BLOCKS = 8
PLAIN, HOPED = range(2)  # tallies: of gains and then units; of positive gains and then the greatest


@dataclass(frozen=True)
class Root:
    """The cells in the order of one feature."""

    feature: int
    order: Ranks
    ends: Integers  # of each rank's cells
    sums: Integers
    values: Integers  # [side, cut]: as a leaf, or split again on this feature

    @classmethod
    def of(cls, cells: Cells, feature: int, min_leaf: int) -> Self:
        order, ends = _counting_sort(cells.ranks[feature], cells.levels[feature])
        values = np.empty((2, cells.levels[feature] - 1), np.int64)
        _split_again(cells.margins.total, cells.right_of(feature), min_leaf, values)
        return cls(feature, order, ends, cells.sums.take(order, axis=0), values)


@dataclass(frozen=True)
class Survey:
    """Of the trees with one root feature."""

    reached: int  # by some tree
    splits: Integers  # [child, side, block]: the most that the side can gain with that child
    sides: Integers  # [side, block]: the most with any child, or as a leaf

    def needed(self, enough: int) -> Integers:
        """[side, block]: what a side must gain for its tree to gain enough."""
        return enough - self.sides[::-1]


class Blocks:
    """Each feature's ranks, in about sqrt(rows) blocks at most."""

    def __init__(self, cells: Cells, min_leaf: int) -> None:
        self.cells, self._min_leaf = cells, min_leaf
        self.edges = [_edges(levels, len(cells.sums)) for levels in cells.levels]
        self.root = lru_cache(_MOST_KEPT // max(len(cells.sums), 1))(
            partial(Root.of, cells, min_leaf=min_leaf)
        )
        self._usual = int(cells.margins.total[:-1].argmax())
        self._blocks, self._totals = [], []
        for ranks, edges in zip(cells.ranks, self.edges, strict=True):
            numbers = np.arange(len(edges) - 1, dtype=np.uint16)
            self._blocks.append(numbers.repeat(np.diff(edges)).take(ranks))
            self._totals.append(np.zeros((2, cells.actions + 1, len(numbers)), np.int64))
            _tally(self._totals[-1], self._blocks[-1], cells.sums, self._usual)

    def survey(self, feature: int) -> Survey:
        root, edges, cells = self.root(feature), self.edges[feature], self.cells
        right = cells.right_of(feature)[:, self._usual]
        gains = np.full((2, edges[-1]), IMPOSSIBLE)  # no cut follows the last rank
        gains[0, :-1] = root.values[0] - (cells.margins.total[self._usual] - right)
        gains[1, :-1] = root.values[1] - right
        found = np.full((2, len(cells.ranks), 2, len(edges) - 1), IMPOSSIBLE)
        for child in set(range(len(cells.ranks))) - {feature}:
            found[:, child] = self._scan(root, child, np.empty((2, 0), np.int64))[0]
        at_edges = np.maximum(found[0].max(axis=0), gains[:, edges[1:] - 1])
        reached = max(0, int(at_edges.sum(axis=0).max()), int((gains[0] + gains[1]).max()))
        own = np.maximum.reduceat(gains, edges[:-1], axis=1)
        return Survey(reached, found[1], np.maximum(found[1].max(axis=0), own))

    def wanted(self, root: Root, survey: Survey, enough: int) -> Iterator[tuple[int, Mask]]:
        """Children, with the [side, root's block, child's block] that may hold a split of a tree
        that gains enough."""
        needed, edges = survey.needed(enough), self.edges[root.feature]
        is_large = np.array([edges[:-1], edges[-1] - edges[1:]]) > edges[-1] // 16
        for child, live in enumerate(survey.splits >= needed):
            if child == root.feature or not live.any():
                continue
            if (width := len(self.edges[child]) - 1) > _FEW_BLOCKS and (live & is_large).any():
                yield child, self._scan(root, child, needed)[1]
            else:  # trying all is quicker than a second look
                yield child, live[..., None].repeat(width, axis=2)

    def _scan(self, root: Root, child: int, needed: Integers) -> tuple[Integers, Mask]:
        first, second = (len(self.edges[f]) <= self.edges[f][-1] for f in (root.feature, child))
        blocks, ends = (
            self._blocks[child].take(root.order),
            root.ends[self.edges[root.feature][1:] - 1],
        )
        totals, are_wide = self._totals[child], (bool(first), bool(second))
        return _scan(blocks, are_wide, root.sums, self._usual, ends, totals, self._min_leaf, needed)


def _edges(levels: int, rows: int) -> Integers:
    """Each block's first rank, and then the number of ranks. Blocks shrink towards both ends: where
    one action is best nearly everywhere, a tree can gain only there."""
    shift = max((levels - 1).bit_length() - rows.bit_length() // 2, 0)
    near = 1 << np.arange(shift)
    return np.unique(np.r_[np.arange(0, levels, 1 << shift), near, levels - near, levels])


@kernel
def _split_again(total: Integers, right: Integers, min_leaf: int, values: Integers) -> None:
    """Fill in [side, cut], from the sums to the right of each cut of one feature."""
    last, actions = len(right) - 1, len(total) - 1
    values.fill(IMPOSSIBLE)
    for is_right, a, b in np.ndindex(2, actions, actions):
        sign, whole = 2 * is_right - 1, total * (1 - is_right)
        highest, earlier = IMPOSSIBLE if a != b else 0, last * is_right
        for step in range(last + 1):
            cut = last - step if is_right else step
            while a != b and sign * (right[cut, -1] - right[earlier, -1]) >= min_leaf:
                if whole[-1] + sign * right[earlier, -1] >= min_leaf:
                    gap = whole[a] - whole[b] + sign * (right[earlier, a] - right[earlier, b])
                    highest = max(highest, gap)
                earlier -= sign
            if whole[-1] + sign * right[cut, -1] >= min_leaf:
                value = highest + whole[b] + sign * right[cut, b]
                values[is_right, cut] = max(values[is_right, cut], value)


@kernel
def _counting_sort(ranks: Ranks, levels: int) -> tuple[Ranks, Integers]:
    ends, order = np.zeros(levels + 1, np.int32), np.empty(len(ranks), np.int32)
    for rank in ranks:
        ends[rank + 1] += 1
    for rank in range(levels):
        ends[rank + 1] += ends[rank]
    for row, rank in enumerate(ranks):
        order[ends[rank]] = row
        ends[rank] += 1
    return order, ends[:-1].astype(np.int64)


@kernel
def _tally(tallies: Integers, blocks: NDArray[np.uint16], sums: Integers, usual: int) -> None:
    """Add cells to [PLAIN or HOPED, slot, block]."""
    actions = sums.shape[1] - 1
    for row in range(len(blocks)):
        block, greatest = blocks[row], 0
        for action in range(actions):
            if action != usual:
                gain = sums[row, action] - sums[row, np.uint64(usual)]
                tallies[PLAIN, action, block] += gain
                tallies[HOPED, action, block] += max(gain, 0)
                greatest = max(greatest, gain)
        tallies[PLAIN, actions, block] += sums[row, actions]
        tallies[HOPED, actions, block] += greatest


@kernel
def _scan(
    blocks: NDArray[np.uint16],
    are_wide: tuple[bool, bool],
    sums: Integers,
    usual: int,
    ends: Integers,
    totals: Integers,
    min_leaf: int,
    needed: Integers,
) -> tuple[Integers, Mask]:
    """[0 or 1, side, root's block]: a gain that is reached at the block's end, and a bound on any
    split's. Or, given what is `needed`, the child's blocks that may reach it."""
    _, slots, width = totals.shape
    found = np.full((2, 2, len(ends)), IMPOSSIBLE)
    wanted = np.zeros((2, needed.shape[1], width), np.bool_)
    left, own, side = np.zeros_like(totals), np.zeros_like(totals), np.empty_like(totals[0])
    bounds, start = np.empty(width, np.int64), 0
    is_wide = are_wide[0]  # a block of one rank is wholly on the left
    for at, end in enumerate(ends):
        own.fill(0)
        _tally(own, blocks[start:end], sums[start:end], usual)
        start = end
        for kind in range(2):
            for slot in range(slots):
                for block in range(width):
                    left[kind, slot, block] += own[kind, slot, block]
        for is_right in range(2):
            sign = 1 - 2 * is_right
            if not wanted.size and (not is_wide or at % 4 == 0):
                for slot in range(slots):
                    for block in range(width):
                        whole = is_right * totals[PLAIN, slot, block]
                        side[slot, block] = whole + sign * left[PLAIN, slot, block]
                found[0, is_right, at] = _reached(side, min_leaf)
            for slot in range(slots):
                kind = HOPED if slot == slots - 1 else PLAIN
                for block in range(width):
                    gain = is_right * totals[kind, slot, block] + sign * left[kind, slot, block]
                    if is_wide:
                        gain += own[HOPED, slot, block] - (
                            0 if is_right else own[kind, slot, block]
                        )
                    side[slot, block] = gain
            _bound(side, are_wide[1], bounds)
            highest = IMPOSSIBLE
            for block in range(width):
                highest = max(highest, bounds[block])
            found[1, is_right, at] = highest
            if wanted.size and highest >= needed[is_right, at]:
                for block in range(width):
                    wanted[is_right, at, block] = bounds[block] >= needed[is_right, at]
    return found, wanted


@kernel
def _reached(side: Integers, min_leaf: int) -> int:
    """The best leaf, or split between blocks, of [action and then units, block]."""
    best, units = IMPOSSIBLE, side[-1].sum()
    for b in range(len(side) - 1 if units >= min_leaf else 0):
        whole = side[b].sum()
        best = max(best, whole)
        for a in range(len(side) - 1):
            gain, below = whole, 0
            for block in range(side.shape[1] if a != b else 0):
                gain, below = gain + side[a, block] - side[b, block], below + side[-1, block]
                if min_leaf <= below <= units - min_leaf:
                    best = max(best, gain)
    return best


@kernel
def _bound(side: Integers, is_wide: bool, bounds: Integers) -> None:
    """From [action and then the greatest gain, block], fill in the bound on a split in each."""
    actions = len(side) - 1
    bounds.fill(IMPOSSIBLE)
    for b in range(actions):
        whole = side[b].sum()
        for a in range(actions):
            low, high, mixed, gain = side[a], side[b], side[actions if is_wide else a], whole
            for block in range(len(bounds) if a != b else 0):
                bounds[block] = max(bounds[block], gain - high[block] + mixed[block])
                gain += low[block] - high[block]
