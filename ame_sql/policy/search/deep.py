"""Depth 3: a search of depth 2 on both sides of each cut that bounds cannot rule out.

A side's regret, its shortfall from giving every cell its best action, cannot fall as cells join
it. So each cut that is searched bounds the others of its feature.
"""

from collections.abc import Callable

import numpy as np

from ame_sql.policy.search.cells import Cells, Margins, leaf_values, locate
from ame_sql.policy.search.cost import table_is_quicker
from ame_sql.policy.search.fixed_point import IMPOSSIBLE, Integers, Mask
from ame_sql.policy.search.pairs import Pairs
from ame_sql.policy.search.sweep import swept_values

BOUNDING_STRIDE = 8  # where bounds need a search of their own, one cut in this many gets it


def two_level_values(node: Cells | Pairs, min_leaf: int, tolerance: int) -> Integers:
    """The value of each cut that ties for the best; others may be given less."""
    if isinstance(node, Pairs):
        return node.values(min_leaf)
    if table_is_quicker(node.levels, len(node.sums), node.actions):
        return Pairs.of(node).values(min_leaf)
    return swept_values(node, min_leaf, tolerance)


def three_level_values(cells: Cells, min_leaf: int, tolerance: int, shallower: int) -> Integers:
    """The value of each cut that beats `shallower` and ties for the best; others may get less."""
    starts, margins = cells.starts, cells.margins
    ideal = Cells(cells.ranks, _at_best_action(cells.sums), starts).margins
    ceiling = int(ideal.total[1])
    ceilings = np.stack([ceiling - ideal.right[:, 1], ideal.right[:, 1]])
    regrets = np.zeros_like(ceilings)
    strides = _strides(starts)
    cuts = np.flatnonzero(_allowed(margins, min_leaf))
    sides = _sides(cells)
    values, best = np.full(starts[-1], IMPOSSIBLE), IMPOSSIBLE
    for cut in cuts[np.argsort(-strides[cuts], kind="stable")].tolist():
        bound = ceiling - regrets[0, cut] - regrets[1, cut]
        if bound <= shallower or bound < best - tolerance:
            continue
        nodes = sides(cut)
        found = [_best_value(node, min_leaf) for node in nodes]
        values[cut] = sum(found)
        best = max(best, sum(found))
        if min_leaf > 1:
            # A side that grows may afford a leaf that it could not, so only free trees bound it.
            if strides[cut] < BOUNDING_STRIDE:
                continue
            found = [_best_value(node, 1) for node in nodes]
        feature, _ = locate(cut, starts)
        larger = regrets[0, cut : starts[feature + 1]], regrets[1, starts[feature] : cut]
        for side, bounds in enumerate(larger):
            np.maximum(bounds, ceilings[side, cut] - found[side], out=bounds)
    return values


def _at_best_action(sums: Integers) -> Integers:
    return np.column_stack([sums[:, 0], leaf_values(sums, 0)])


def _allowed(margins: Margins, min_leaf: int) -> Mask:
    units = margins.right[:, -1]
    allowed: Mask = np.minimum(units, margins.total[-1] - units) >= min_leaf
    return allowed


def _strides(starts: Integers) -> Integers:
    """The greatest power of two in each cut's position, to visit them from coarse to fine."""
    positions = np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts)) + 1
    strides: Integers = positions & -positions
    return strides


def _best_value(node: Cells | Pairs, min_leaf: int) -> int:
    return int(two_level_values(node, min_leaf, 0).max(initial=node.margins.total[:-1].max()))


def _sides(cells: Cells) -> Callable[[int], tuple[Cells, Cells] | tuple[Pairs, Pairs]]:
    """How to divide the cells at a cut. A table is kept, and only cells that cross update it."""
    if not table_is_quicker(cells.levels, len(cells.sums), cells.actions):
        return cells.sides
    whole = Pairs.of(cells)
    left, was_left = whole, np.ones(len(cells.sums), np.bool_)

    def sides(cut: int) -> tuple[Pairs, Pairs]:
        nonlocal left, was_left
        is_left = cells.goes_left(cut)
        crossed = is_left != was_left
        moved = cells.where(crossed)
        moved.sums[...] *= np.where(is_left[crossed], 1, -1)[:, None]
        left, was_left = left + Pairs.of(moved), is_left
        return left, whole - left

    return sides
