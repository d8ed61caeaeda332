"""What a search finds and what it costs. Features, thresholds and actions are indices from 0."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

MAX_TABLE_ENTRIES = 2**23  # 64 MB a table; depth 3 holds four


@dataclass(frozen=True)
class Leaf:
    action: int


@dataclass(frozen=True)
class Split:
    """Units whose rank on the feature is at most the threshold go left."""

    feature: int
    threshold: int
    left: Tree
    right: Tree


Tree = Leaf | Split


@dataclass(frozen=True)
class Found:
    tree: Tree
    reward: float


def estimated_seconds(
    levels: Sequence[int], rows: int, actions: int, depth: int, min_leaf: int
) -> float:
    """Seconds on one core for rewards of pure noise, where bounds prune the least."""
    seconds = 5e-9 * actions * (rows * (len(levels) + 10) + 4 * sum(levels))
    if depth == 1:
        return seconds
    table, sweep = _by_table(levels, rows, actions), _by_sweep(levels, rows, actions)
    if depth == 2:
        return seconds + min(table, sweep)
    # Bounds leave a few sqrt(rows) cuts of each feature, and loosen as leaves must be larger.
    searched = sum(min(size - 1, math.sqrt(rows) * (2 + min_leaf)) for size in levels)
    return seconds + (1 + searched) * (table if table <= sweep else 1.5 * sweep)


def table_is_quicker(levels: Sequence[int], rows: int, actions: int) -> bool:
    return _by_table(levels, rows, actions) <= _by_sweep(levels, rows, actions)


def _by_table(levels: Sequence[int], rows: int, actions: int) -> float:
    entries = (sum(levels) - len(levels)) ** 2 * (actions + 1)
    if entries > MAX_TABLE_ENTRIES:
        return math.inf
    above_lowest = sum(1 - 1 / size for size in levels)
    return 8e-9 * entries + 3e-10 * rows * above_lowest**2 * (actions + 1)


def _by_sweep(levels: Sequence[int], rows: int, actions: int) -> float:
    sizes = Counter(levels).items()
    steps = sum(
        roots * children * (1_000 + 2 * rows + min(rows * math.log2(child), root * child))
        for root, roots in sizes
        for child, children in sizes
    )
    return 3.5e-9 * steps * actions * (actions - 1)
