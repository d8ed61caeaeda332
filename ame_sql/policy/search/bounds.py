"""Bounds on the trees of depth 2 whose root and child each split within a block of ranks.

Values here are gains over the best action for everyone. A cell in the root's block may be on either
side, so it counts on a side only where it gains. A cell in the child's block may be in either leaf,
so it gets its best action.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import numpy as np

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

    @classmethod
    def of(cls, cells: Cells, feature: int) -> Self:
        order, ends = _counting_sort(cells.ranks[feature], cells.levels[feature])
        return cls(feature, order, ends, cells.sums.take(order, axis=0))


@dataclass(frozen=True)
class Survey:
    """Of the trees with one root feature."""

    reached: int  # by some tree
    splits: Integers  # [child, side, block]: the most that the side can gain with that child
    sides: Integers  # [side, block]: the most with any child, or as a leaf

    def needed(self, enough: int) -> Integers:
        """[side, block]: what a side must gain for its tree to gain enough."""
        return enough - self.sides[::-1]

    def children(self, enough: int) -> list[int]:
        """Those that may be in such a tree; any one, where two leaves may make it."""
        found = np.flatnonzero((self.splits >= self.needed(enough)).any(axis=(1, 2))).tolist()
        return found or [0] * bool((self.sides.sum(axis=0) >= enough).any())


class Blocks:
    """Each feature's ranks, in at most about sqrt(rows) blocks."""

    def __init__(self, cells: Cells, min_leaf: int) -> None:
        kept = len(cells.sums).bit_length() // 2
        self.cells, self._min_leaf = cells, min_leaf
        self.shifts = [max((levels - 1).bit_length() - kept, 0) for levels in cells.levels]
        self._usual = int(cells.margins.total[:-1].argmax())
        self.root = lru_cache(_MOST_KEPT // max(len(cells.sums), 1))(partial(Root.of, cells))
        self._totals = []
        for ranks, levels, shift in zip(cells.ranks, cells.levels, self.shifts, strict=True):
            totals = np.zeros((2, cells.actions + 1, ((levels - 1) >> shift) + 1), np.int64)
            _tally(totals, ranks, shift, cells.sums, self._usual)
            self._totals.append(totals)

    def survey(self, feature: int) -> Survey:
        root, found = self.root(feature), []
        for child, ranks in enumerate(self.cells.ranks):
            found.append(self._scan(root, child, ranks.take(root.order), None)[0])
        reached, splits, leaves = np.stack(found, axis=1)
        best = int(reached.max(axis=0).sum(axis=0).max(initial=0))
        return Survey(best, splits, np.maximum(splits.max(axis=0), leaves[0]))

    def wanted(self, root: Root, child: int, ranks: Ranks, survey: Survey, enough: int) -> Mask:
        """[side, root's block, child's block]: where a split may be in a tree that gains enough."""
        needed, width = survey.needed(enough), self._totals[child].shape[-1]
        live: Mask = survey.splits[child] >= needed
        margin = 1 + live.shape[1] // 16
        is_small = not (live[0, margin:].any() or live[1, :-margin].any())
        if is_small or width <= _FEW_BLOCKS:  # trying all is quicker than a second look
            return live[..., None].repeat(width, axis=2)
        return self._scan(root, child, ranks, needed)[1]

    def _scan(
        self, root: Root, child: int, ranks: Ranks, needed: Integers | None
    ) -> tuple[Integers, Mask]:
        shifts = self.shifts[root.feature], self.shifts[child]
        ends = np.append(root.ends[:-1][(1 << shifts[0]) - 1 :: 1 << shifts[0]], len(ranks))
        needed = np.empty((2, 0), np.int64) if needed is None else needed
        totals, usual = self._totals[child], self._usual
        return _scan(ranks, shifts, root.sums, usual, ends, totals, self._min_leaf, needed)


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
def _tally(tallies: Integers, ranks: Ranks, shift: int, sums: Integers, usual: int) -> None:
    """Add cells to [PLAIN or HOPED, slot, block]."""
    actions = sums.shape[1] - 1
    for row in range(len(ranks)):
        block, greatest = np.uint64(ranks[row] >> shift), 0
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
    ranks: Ranks,
    shifts: tuple[int, int],
    sums: Integers,
    usual: int,
    ends: Integers,
    totals: Integers,
    min_leaf: int,
    needed: Integers,
) -> tuple[Integers, Mask]:
    """[0, 1 or 2, side, root's block]: a gain that is reached at the block's end, a bound on any
    split's, and one on a leaf's. Or, given what is `needed`, the child's blocks that may reach it.
    """
    _, slots, width = totals.shape
    found = np.full((3, 2, len(ends)), IMPOSSIBLE)
    wanted = np.zeros((2, needed.shape[1], width), np.bool_)
    left, own, side = np.zeros_like(totals), np.zeros_like(totals), np.empty_like(totals[0])
    bounds, start = np.empty(width, np.int64), 0
    is_wide = int(shifts[0] > 0)  # a block of one rank is wholly on the left
    for at, end in enumerate(ends):
        own.fill(0)
        _tally(own, ranks[start:end], shifts[1], sums[start:end], usual)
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
            found[2, is_right, at] = _bound(side, shifts[1] > 0, bounds)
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
def _bound(side: Integers, is_wide: bool, bounds: Integers) -> int:
    """From [action and then the greatest gain, block], fill in the bound on a split in each block,
    and return the one on a leaf."""
    leaf, actions = IMPOSSIBLE, len(side) - 1
    bounds.fill(IMPOSSIBLE)
    for b in range(actions):
        whole = side[b].sum()
        leaf = max(leaf, whole)
        for a in range(actions):
            low, high, mixed, gain = side[a], side[b], side[actions if is_wide else a], whole
            for block in range(len(bounds) if a != b else 0):
                bounds[block] = max(bounds[block], gain - high[block] + mixed[block])
                gain += low[block] - high[block]
    return leaf
