"""The tree of greatest reward.

Of trees that tie, each node takes the shallowest, and then the lowest feature, threshold and
action. Fewer than `min_leaf` units in all give a single leaf.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ame_sql.policy.search.cells import (
    IMPOSSIBLE,
    Cells,
    FixedPoint,
    Floats,
    Integers,
    Margins,
    Mask,
    Pairs,
    Ranks,
    first_cuts,
    leaf_values,
    locate,
)
from ame_sql.policy.search.sweep import swept_values
from ame_sql.policy.search.tree import Found, Leaf, Split, Tree, table_is_quicker

Node = Cells | Pairs | Margins

BOUNDING_STRIDE = 8  # where bounds need a search of their own, one cut in this many gets it


def best_tree(
    ranks: Ranks,
    rewards: Floats,
    counts: Integers,
    depth: int,
    min_leaf: int,
    threads: int | None = None,
) -> Found:
    """Search cells of `counts` units: ranks [feature, cell], summed rewards [cell, action]."""
    _check(depth, 3, min_leaf)
    ranks = np.require(ranks, np.int32, ["C", "W"])
    if not ranks.shape[1] == len(rewards) == len(counts) or ranks.min(initial=0) < 0:
        raise ValueError("Every cell needs rewards, a count, and ranks from 0.")
    point = FixedPoint.fitting([(rewards, counts)])
    starts = first_cuts(ranks.max(axis=1, initial=0).astype(np.int64) + 1)
    cells = Cells(ranks, point.sums(rewards, counts), starts, threads)
    tree, value = _Search(starts, min_leaf, point.tolerance).grow(cells, depth)
    return Found(tree, point.reward(value, rewards))


def best_tree_from_pairs(
    sums: Mapping[tuple[int, int], Floats], depth: int, min_leaf: int
) -> Found:
    """Search sums [level of j, level of k, actions and then the count] of features j <= k.

    Depth 1 needs only the pairs (j, j).
    """
    _check(depth, 2, min_leaf)
    levels = [len(sums[j, j]) for j in range(max(k for _, k in sums) + 1)]
    parts = {pair: (grid[..., :-1], grid[..., -1]) for pair, grid in sums.items()}
    point = FixedPoint.fitting(parts.values())
    grids = {pair: point.sums(*part) for pair, part in parts.items()}
    starts = first_cuts(np.array(levels))
    node = Pairs.of_grids(grids, starts) if depth == 2 else _margins(grids, len(levels))
    tree, value = _Search(starts, min_leaf, point.tolerance).grow(node, depth)
    return Found(tree, point.reward(value, parts[0, 0][0]))


def _margins(grids: Mapping[tuple[int, int], Integers], features: int) -> Margins:
    tails = [grids[j, j].sum(axis=1)[::-1].cumsum(axis=0)[::-1] for j in range(features)]
    return Margins(tails[0][0], np.concatenate([tail[1:] for tail in tails]))


def _check(depth: int, deepest: int, min_leaf: int) -> None:
    if not 1 <= depth <= deepest or min_leaf < 1:
        raise ValueError(f"depth must be from 1 to {deepest}, and min_leaf at least 1.")


@dataclass(frozen=True)
class _Search:
    starts: Integers
    min_leaf: int
    tolerance: int

    def grow(self, node: Node, depth: int) -> tuple[Tree, int]:
        """A node's best tree and its value."""
        margins = node if isinstance(node, Margins) else node.margins
        # The value of each action at depth 0, and of each cut at every depth after that.
        choices = [margins.total[:-1]]
        if depth >= 1:
            choices.append(margins.values(self.min_leaf))
        if depth >= 2 and not isinstance(node, Margins):
            choices.append(two_level_values(node, self.min_leaf, self.tolerance))
        if depth >= 3 and isinstance(node, Cells):
            shallower = _highest(choices)
            choices.append(three_level_values(node, self.min_leaf, self.tolerance, shallower))
        enough = _highest(choices) - self.tolerance
        depth = next(depth for depth, values in enumerate(choices) if (values >= enough).any())
        choice = int(np.argmax(choices[depth] >= enough))
        if depth == 0:
            return Leaf(choice), int(choices[0][choice])

        (left, left_value), (right, right_value) = (
            self.grow(side, depth - 1) for side in _sides(node, margins, choice, depth)
        )
        if isinstance(left, Leaf) and left == right:  # each side gained less than the tolerance
            return left, left_value + right_value
        return Split(*locate(choice, self.starts), left, right), left_value + right_value


def _highest(choices: list[Integers]) -> int:
    return max(int(values.max(initial=IMPOSSIBLE)) for values in choices)


def _sides(node: Node, margins: Margins, cut: int, depth: int) -> tuple[Node, Node]:
    if depth > 1 and not isinstance(node, Margins):
        return node.sides(cut)
    right, no_cuts = margins.right[cut], margins.right[:0]
    return Margins(margins.total - right, no_cuts), Margins(right, no_cuts)


# Depth 3: a search of depth 2 on both sides of each cut that bounds cannot rule out.
#
# A side's regret, its shortfall from giving every cell its best action, cannot fall as cells join
# it. So each cut that is searched bounds the others of its feature.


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
    sides = _splitter(cells)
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


def _splitter(cells: Cells) -> Callable[[int], tuple[Cells, Cells] | tuple[Pairs, Pairs]]:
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
