"""Depth 2 in n log n, for features with many values.

As the root's cut moves, cells join a side one at a time, and a segment tree for each feature gives
the side's best split. Bounds on blocks of ranks first show which of that work cannot matter.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

from ame_sql.compiled import kernel
from ame_sql.policy.search.bounds import Blocks, Root
from ame_sql.policy.search.cells import IMPOSSIBLE, Cells, Integers, Mask, Ranks
from ame_sql.threads import in_threads

ROWS_FOR_BOUNDS = 1_000
ROWS_FOR_THREADS = 10_000
ROWS_FOR_RUNS = 10_000
LEAST_GAP = 32  # ranks between two windows
GROWTH = 8  # of a side, from one run of blocks to the next

SUM, HIGHEST, LOWEST = range(3)
CACHED_HEIGHT = 12  # nodes further from the root than this are fetched AHEAD cells early
AHEAD = 6
ONE = np.uint64(1)  # unsigned indices spare numba's check for negative ones


def swept_values(cells: Cells, min_leaf: int, tolerance: int) -> Integers:
    """The value of each cut with the best leaf or split on either side.

    Cuts that do not tie for the best may be given less than their value.
    """
    features = range(len(cells.ranks))
    threads = cells.threads if len(cells.sums) >= ROWS_FOR_THREADS else 1

    def unbounded(feature: int) -> Integers:
        root = Root.of(cells, feature, min_leaf)
        sides = _Side(root, 1, min_leaf), _Side(root, -1, min_leaf)
        for child, side in itertools.product(features, sides):
            if child != feature:
                side.improve(
                    slice(None), side.joining(cells.ranks[child]), range(cells.levels[child])
                )
        return np.asarray(root.values.sum(axis=0))

    if len(cells.sums) < ROWS_FOR_BOUNDS:
        return np.concatenate([unbounded(feature) for feature in features])
    blocks = Blocks(cells, min_leaf)
    surveys = list(in_threads(blocks.survey, features, threads))
    enough = max(survey.reached for survey in surveys) - tolerance

    def bounded(feature: int) -> Integers:
        if surveys[feature].sides.sum(axis=0).max() < enough:
            return np.full(cells.levels[feature] - 1, IMPOSSIBLE)
        root = blocks.root(feature)
        sides = _Side(root, 1, min_leaf), _Side(root, -1, min_leaf)
        for child, wanted in blocks.wanted(root, surveys[feature], enough):
            for side, own in zip(sides, wanted, strict=True):
                for cuts, is_open in _runs(blocks.edges[feature], own, side.step):
                    ranks = side.joining(cells.ranks[child], side.ends[cuts][-1])
                    for window in _windows(is_open, blocks.edges[child]):
                        side.improve(cuts, ranks, window)
        return np.asarray(root.values[0] + root.values[1])

    return np.concatenate(list(in_threads(bounded, features, threads)))


class _Side:
    """One side of a root feature's cuts, which are numbered here in the order that it grows.
    `step` is 1 for the left, and -1 for the right."""

    def __init__(self, root: Root, step: int, min_leaf: int) -> None:
        self.root, self.step, self.min_leaf = root, step, min_leaf
        self.ends = root.ends[:-1] if step > 0 else len(root.order) - root.ends[:-1][::-1]
        self._space = np.empty(0, np.int64)

    @cached_property
    def sums(self) -> Integers:
        sums = self.root.sums
        return sums if self.step > 0 else sums.take(np.arange(len(sums))[::-1], axis=0)

    def joining(self, ranks: Ranks, count: int | None = None) -> Ranks:
        """The ranks of the first cells to join."""
        return ranks.take(self.root.order[:: self.step][:count])

    def improve(self, cuts: slice, ranks: Ranks, window: range) -> None:
        """At these cuts, try a split after each of a child feature's ranks in the window."""
        if len(window) > GROWTH * len(ranks):  # most of them are absent
            present, dense = np.unique(ranks, return_inverse=True)
            ranks, window = dense.astype(np.int32), range(len(present))
        if len(self._space) < (size := 16 * (len(window) + 2) + len(ranks)):
            self._space = np.empty(size, np.int64)  # fresh pages would cost more than a sweep
        values = self.root.values[int(self.step < 0), :: self.step][cuts]
        ends, best, span = self.ends[cuts], values.copy(), (window.start, window.stop)
        for a, b in itertools.combinations(range(self.sums.shape[1] - 1), 2):
            sweep(ranks, span, self.sums, a, b, ends, self.min_leaf, best, self._space)
        values[:] = best


def _runs(edges: Integers, wanted: Mask, step: int) -> Iterator[tuple[slice, Mask]]:
    """Runs of a side's cuts, each with the child's blocks that any of them wants to split in.

    Bounds say little while a side is small, so its first blocks have runs to themselves.
    """
    last = stop = int(edges[-1]) - 1
    live = np.flatnonzero(wanted.any(axis=1))
    sizes = edges[live] if step > 0 else edges[-1] - edges[live + 1]
    while len(live):
        stop = stop // GROWTH if stop > ROWS_FOR_RUNS else 0
        own, live, sizes = live[sizes >= stop], live[sizes < stop], sizes[sizes < stop]
        if len(own) and (start := edges[own[0]]) < (end := min(edges[own[-1] + 1], last)):
            cuts = slice(start, end) if step > 0 else slice(last - end, last - start)
            yield cuts, wanted[own].any(axis=0)


def _windows(is_open: Mask, edges: Integers) -> Iterator[range]:
    """A few ranges of ranks that hold all the open blocks. Each costs a pass over the cells."""
    blocks = np.flatnonzero(is_open)
    gaps = np.flatnonzero(np.diff(edges[blocks]) > max(edges[-1] // 8, LEAST_GAP))
    for first, last in zip((0, *gaps + 1), (*gaps, -1), strict=True):
        yield range(edges[blocks[first]], edges[blocks[last] + 1])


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


@kernel
def sweep(
    ranks: Ranks,
    window: tuple[int, int],
    sums: Integers,
    a: int,
    b: int,
    ends: Integers,
    min_leaf: int,
    best: Integers,
    space: Integers,
) -> None:
    """Raise best[i] to the value of splitting the first ends[i] cells between actions a and b.

    Ranks below the window share the first leaf, and those above it the last. They change no sum in
    the tree, so they cost little.
    """
    first, levels = window[0] - 1, window[1] - window[0] + 2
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
    below = up_to_low = from_high = total_a = total_b = start = 0
    for cut in range(len(ends)):
        changed = 0
        for row in range(start, ends[cut]):
            if height > CACHED_HEIGHT and row + AHEAD < len(ranks):
                coming = ranks[row + AHEAD] - first
                is_inside = np.uint64(coming) < np.uint64(levels)
                for level in range(height - CACHED_HEIGHT if is_inside else 0):
                    prefetch(units, coming)
                    siblings = 3 * ((width + coming) >> level & ~1)
                    prefetch(space, siblings)
                    prefetch(space, siblings + 5)
            rank, count = min(max(ranks[row] - first, 0), levels - 1), sums[row, -1]
            total_a += sums[row, a]
            total_b += sums[row, b]
            below += (sums[row, a] - sums[row, b]) * (rank == 0)
            units[rank] += count
            up_to_low += count * (rank <= low)
            from_high += count * (rank >= high)
            if np.uint64(rank - 1) < np.uint64(levels - 2):
                tree[width + rank, SUM] += sums[row, a] - sums[row, b]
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
        highest, lowest = below + tree[1, HIGHEST], below + tree[1, LOWEST]
        best[cut] = max(best[cut], total_b + highest, total_a - lowest)
