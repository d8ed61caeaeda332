"""The tree of greatest reward.

Of trees that tie, each node takes the shallowest, and then the lowest feature, threshold and
action. Fewer than `min_leaf` units in all give a single leaf.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ame_sql.policy.search.cells import Cells, Margins, first_cuts, locate
from ame_sql.policy.search.deep import three_level_values, two_level_values
from ame_sql.policy.search.fixed_point import FixedPoint, Floats, Integers, Ranks
from ame_sql.policy.search.pairs import Pairs
from ame_sql.policy.search.tree import Found, Leaf, Split, Tree

Node = Cells | Pairs | Margins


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
    starts = first_cuts(ranks.max(axis=1, initial=0) + 1)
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
            shallower = int(np.concatenate(choices).max())
            choices.append(three_level_values(node, self.min_leaf, self.tolerance, shallower))
        enough = np.concatenate(choices).max() - self.tolerance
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


def _sides(node: Node, margins: Margins, cut: int, depth: int) -> tuple[Node, Node]:
    if depth > 1 and not isinstance(node, Margins):
        return node.sides(cut)
    right, no_cuts = margins.right[cut], margins.right[:0]
    return Margins(margins.total - right, no_cuts), Margins(right, no_cuts)
