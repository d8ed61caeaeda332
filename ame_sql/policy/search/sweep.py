"""Depth 2 in n log n, for features with many values.

As the root's cut moves, cells join a side one at a time, and a segment tree for each feature gives
the side's best split. A first pass over blocks of ranks shows which of that work cannot matter.
"""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

from ame_sql.compiled import kernel
from ame_sql.policy.search.cells import IMPOSSIBLE, Cells, Integers, Mask, Ranks, leaf_values

ROWS_FOR_BOUNDS = 1_000
ROWS_FOR_THREADS = 10_000
MAX_THREADS = 8  # each holds a copy of the cells

SUM, HIGHEST, LOWEST = range(3)
CACHED_HEIGHT = 12  # nodes further from the root than this are fetched AHEAD cells early
AHEAD = 6
ONE = np.uint64(1)  # unsigned indices spare numba's check for negative ones


def swept_values(cells: Cells, min_leaf: int, tolerance: int) -> Integers:
    """The value of each cut with the best leaf or split on either side.

    Cuts that do not tie for the best may be given less than their value.
    """
    wanted = _wanted(cells, min_leaf, tolerance) if len(cells.sums) >= ROWS_FOR_BOUNDS else None

    def values(root: int) -> Integers:
        left, right = (
            side.values(min_leaf, None if wanted is None else wanted[root][index])
            for index, side in enumerate(_sides(cells, root))
        )
        return left + right[::-1]

    return np.concatenate(_for_each_root(values, cells))


class _Side:
    """One side of a root feature's cuts, which are numbered here in the order that it grows."""

    def __init__(self, cells: Cells, order: Integers, ends: Integers, totals: Integers) -> None:
        self.cells, self.order, self.ends, self.totals = cells, order, ends, totals
        self.sums = cells.sums.take(order, axis=0)
        self.space = workspace(max(cells.levels), len(order))

    def values(self, min_leaf: int, wanted: Mask | None) -> Integers:
        """The best value at each cut, over the child features that are `wanted` there."""
        best = leaf_values(self.totals, min_leaf)
        for child in range(len(self.cells.ranks)):
            cuts = np.arange(len(best)) if wanted is None else np.flatnonzero(wanted[child])
            best[cuts] = self.improve(best[cuts], cuts, child, 0, min_leaf)
        return best

    def coarse_values(self, cuts: Integers, min_leaf: int) -> Integers:
        """The best value [child, cut] when children split only between blocks."""
        leaves = leaf_values(self.totals[cuts], min_leaf)
        return np.array(
            [
                self.improve(leaves.copy(), cuts, child, shift, min_leaf)
                for child, shift in enumerate(_shifts(self.cells))
            ]
        )

    def improve(
        self, best: Integers, cuts: Integers, child: int, shift: int, min_leaf: int
    ) -> Integers:
        if len(cuts):
            ends, levels = self.ends[cuts], self.cells.levels[child]
            ranks = self.cells.ranks[child].take(self.order[: ends[-1]])
            for a, b in itertools.combinations(range(self.cells.actions), 2):
                sweep(ranks, levels, shift, self.sums, a, b, ends, min_leaf, best, self.space)
        return best


def _sides(cells: Cells, root: int) -> tuple[_Side, _Side]:
    order = np.argsort(cells.ranks[root])
    ends = np.bincount(cells.ranks[root], minlength=cells.levels[root]).cumsum()[:-1]
    right = cells.margins.right[cells.starts[root] : cells.starts[root + 1]]
    return (
        _Side(cells, order, ends, cells.margins.total - right),
        _Side(cells, order[::-1].copy(), len(order) - ends[::-1], right[::-1].copy()),
    )


def _wanted(cells: Cells, min_leaf: int, tolerance: int) -> list[tuple[Mask, Mask]]:
    """For each root and side, the [child, cut] that may belong to a best tree.

    A side's regret, its shortfall from giving every cell its best action, cannot fall as cells
    join it, so its regret at the start of a block of cuts bounds the whole block.
    """
    shifts, ideal = _shifts(cells), leaf_values(cells.sums, 0)
    slack = _slack(cells)

    def survey(root: int) -> tuple[int, Integers, Integers]:
        count, step = cells.levels[root] - 1, 1 << shifts[root]
        edges = np.arange(step - 1, count, step)
        reached, regrets = [], []
        for side, cuts in zip(_sides(cells, root), (edges, count - 1 - edges[::-1]), strict=True):
            free = side.coarse_values(cuts, 1)
            reached.append((free if min_leaf == 1 else side.coarse_values(cuts, min_leaf)).max(0))
            ceilings = np.concatenate([[0], ideal.take(side.order).cumsum()])[side.ends[cuts]]
            # An empty side has no leaf, and no regret.
            regret = np.where(side.totals[cuts, -1] > 0, ceilings - free - slack[:, None], 0)
            regrets.append(np.column_stack([np.zeros_like(slack), regret]))
        best = (reached[0] + reached[1][::-1]).max(initial=cells.margins.total[:-1].max())
        return int(best), regrets[0], regrets[1][:, ::-1]

    surveys = _for_each_root(survey, cells)
    allowed = int(ideal.sum()) - max(best for best, _, _ in surveys) + tolerance
    wanted = []
    for (_, left, right), shift, levels in zip(surveys, shifts, cells.levels, strict=True):
        on_left, on_right = (
            (own + other.min(axis=0) <= allowed).repeat(1 << shift, axis=1)[:, : levels - 1]
            for own, other in ((left, right), (right, left))
        )
        wanted.append((on_left, on_right[:, ::-1]))
    return wanted


def _shifts(cells: Cells) -> list[int]:
    """Bits to drop from each feature's ranks, to leave at most about sqrt(rows) blocks."""
    kept = len(cells.sums).bit_length() // 2
    return [max((levels - 1).bit_length() - kept, 0) for levels in cells.levels]


def _slack(cells: Cells) -> Integers:
    """The most that a split on each feature loses by moving to its block's better edge."""
    spreads = np.ptp(cells.sums[:, :-1].T.copy(), axis=0)
    slack = np.zeros(len(cells.ranks), np.int64)
    for feature, shift in enumerate(_shifts(cells)):
        if shift:
            blocks = np.zeros((cells.levels[feature] >> shift) + 1, np.int64)
            np.add.at(blocks, cells.ranks[feature] >> shift, spreads)
            slack[feature] = blocks.max() // 2
    return slack


def _for_each_root[Result](work: Callable[[int], Result], cells: Cells) -> list[Result]:
    roots = range(len(cells.ranks))
    threads = min(cells.threads or os.cpu_count() or 1, MAX_THREADS)
    if threads == 1 or len(cells.sums) < ROWS_FOR_THREADS:
        return [work(root) for root in roots]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, roots))


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """The processor's hint to load memory early, which numba does not offer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # to read, into every cache, as data
        shape = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], shape)
        builder.call(hint, [address, *flags])

    return types.void(array, types.intp), emit


prefetch = cast(Callable[[Integers, int], None], intrinsic(_prefetch))


# The best split of a set of cells, kept up to date as cells join it.
#
# Between two actions it lies at the highest or lowest prefix sum of their difference along the
# feature, and a segment tree keeps both.


def workspace(levels: int, rows: int) -> Integers:
    """Memory for many sweeps: fresh pages for each would cost more than the sweep."""
    return np.empty(16 * levels + rows, np.int64)


@kernel
def sweep(
    ranks: Ranks,
    levels: int,
    shift: int,
    sums: Integers,
    a: int,
    b: int,
    ends: Integers,
    min_leaf: int,
    best: Integers,
    space: Integers,
) -> None:
    """Raise best[i] to the value of splitting the first ends[i] cells between actions a and b.

    Ranks that agree but for their last `shift` bits stay together.
    """
    levels = ((levels - 1) >> shift) + 1
    width, height = 1, 1
    while width < levels:
        width, height = 2 * width, height + 1
    tree = space[: 6 * width].reshape((2 * width, 3))
    for node in range(2 * width):
        tree[node, SUM], tree[node, HIGHEST], tree[node, LOWEST] = 0, IMPOSSIBLE, -IMPOSSIBLE
    units, stale = space[6 * width : 7 * width], space[7 * width :]
    units.fill(0)
    # Thresholds in [low, high) leave min_leaf units on both sides. The range only ever widens.
    low, high = levels - 1, 0
    up_to_low = from_high = total_a = total_b = start = 0
    for cut in range(len(ends)):
        changed = 0
        for row in range(start, ends[cut]):
            if height > CACHED_HEIGHT and row + AHEAD < len(ranks):
                coming = ranks[row + AHEAD] >> shift
                prefetch(units, coming)
                for level in range(height - CACHED_HEIGHT):
                    siblings = 3 * ((width + coming) >> level & ~1)
                    prefetch(space, siblings)
                    prefetch(space, siblings + 5)
            rank, count = ranks[row] >> shift, sums[row, -1]
            total_a += sums[row, a]
            total_b += sums[row, b]
            tree[width + rank, SUM] += sums[row, a] - sums[row, b]
            units[rank] += count
            up_to_low += count * (rank <= low)
            from_high += count * (rank >= high)
            stale[changed] = rank
            changed += 1
        start = ends[cut]
        while up_to_low - units[low] >= min_leaf:
            up_to_low -= units[low]
            low -= 1
            stale[changed] = low
            changed += units[low] > 0
        while from_high - units[high] >= min_leaf:
            from_high -= units[high]
            stale[changed] = high
            changed += units[high] > 0
            high += 1

        rebuild = changed * height > 2 * width
        for index in range(levels if rebuild else changed):
            rank = index if rebuild else stale[index]
            at = np.uint64(width + rank)
            total, highest, lowest = tree[at, SUM], IMPOSSIBLE, -IMPOSSIBLE
            if low <= rank < high:
                highest = lowest = total
            tree[at, HIGHEST], tree[at, LOWEST] = highest, lowest
            while at > ONE and not rebuild:
                # Without a branch on which child this is, which no processor could predict.
                other, on_right = at ^ ONE, -np.int64(at & ONE)
                before_this, before_other = tree[other, SUM] & on_right, total & ~on_right
                highest = max(before_this + highest, before_other + tree[other, HIGHEST])
                lowest = min(before_this + lowest, before_other + tree[other, LOWEST])
                total += tree[other, SUM]
                at >>= ONE
                tree[at, SUM], tree[at, HIGHEST], tree[at, LOWEST] = total, highest, lowest
        if rebuild:
            for node in range(width - 1, 0, -1):
                left, right = 2 * node, 2 * node + 1
                before = tree[left, SUM]
                tree[node, SUM] = before + tree[right, SUM]
                tree[node, HIGHEST] = max(tree[left, HIGHEST], before + tree[right, HIGHEST])
                tree[node, LOWEST] = min(tree[left, LOWEST], before + tree[right, LOWEST])
        best[cut] = max(best[cut], total_b + tree[1, HIGHEST], total_a - tree[1, LOWEST])
