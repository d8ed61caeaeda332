"""The best split of a set of cells, kept up to date as cells join it.

Between two actions it lies at the highest or lowest prefix sum of their difference along the
feature, and a segment tree keeps both.
"""

import numpy as np

from ame_sql.compiled import kernel
from ame_sql.policy.search.fixed_point import IMPOSSIBLE, Integers, Ranks
from ame_sql.policy.search.prefetch import prefetch

SUM, HIGHEST, LOWEST = range(3)
CACHED_HEIGHT = 12  # nodes further from the root than this are fetched AHEAD cells early
AHEAD = 6
ONE = np.uint64(1)  # unsigned indices spare numba's check for negative ones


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
