"""What a search costs: which method is the quicker, and how long it will take."""

import math
from collections.abc import Sequence

MAX_TABLE_ENTRIES = 2**23  # 64 MB a table; depth 3 holds four


def estimated_seconds(
    levels: Sequence[int], rows: int, actions: int, depth: int, min_leaf: int
) -> float:
    """Seconds on one core if no bound prunes anything, so most searches are quicker."""
    cuts = sum(levels) - len(levels)
    seconds = 1e-8 * (rows * (len(levels) + 10) + cuts) * actions
    if depth == 1:
        return seconds
    two_levels = min(_by_table(levels, rows, actions), _by_sweep(levels, rows, actions))
    if depth == 2:
        return seconds + two_levels
    return seconds + two_levels * cuts


def table_is_quicker(levels: Sequence[int], rows: int, actions: int) -> bool:
    return _by_table(levels, rows, actions) <= _by_sweep(levels, rows, actions)


def _by_table(levels: Sequence[int], rows: int, actions: int) -> float:
    entries = (sum(levels) - len(levels)) ** 2 * (actions + 1)
    if entries > MAX_TABLE_ENTRIES:
        return math.inf
    above_lowest = sum(1 - 1 / size for size in levels)
    return 8e-9 * entries + 1e-9 * rows * above_lowest**2 * (actions + 1)


def _by_sweep(levels: Sequence[int], rows: int, actions: int) -> float:
    steps = sum(
        2 * rows + min(rows * math.log2(child), root * child) for root in levels for child in levels
    )
    return 3e-9 * steps * actions * (actions - 1)
