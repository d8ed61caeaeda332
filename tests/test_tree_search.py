"""The policy tree search against exhaustive search, on every path through it."""

import itertools
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from ame_sql.policy.search import best, sweep
from ame_sql.policy.search.best import best_tree, best_tree_from_pairs
from ame_sql.policy.search.tree import Found, Leaf, Split, estimated_seconds


@pytest.fixture(params=["table", "sweep", "bounded sweep"])
def method(request, monkeypatch):
    """Small inputs are sent down the paths that large ones take."""
    monkeypatch.setattr(best, "table_is_quicker", lambda *_: request.param == "table")
    monkeypatch.setattr(best, "BOUNDING_STRIDE", 2)
    if request.param == "bounded sweep":
        monkeypatch.setattr(sweep, "ROWS_FOR_BOUNDS", 0)


def draw(seed, rows, features=3):
    """Cells with whole rewards, so that ties are common and the oracle's sums are exact."""
    random = np.random.default_rng(seed)
    rows = random.integers(1, rows + 1)
    sizes = random.choice([1, 2, 3, 6, 10 * rows], random.integers(1, features + 1))
    columns = [random.integers(size, size=rows) for size in sizes]
    ranks = np.array([np.unique(column, return_inverse=True)[1] for column in columns], np.int32)
    actions, noise = random.integers(2, 5), random.choice([1, 2, 100])
    rewards = random.integers(-noise, noise + 1, (rows, actions)).astype(float)
    pattern = sum(rank > random.integers(rank.max() + 1) for rank in ranks)
    rewards[np.arange(rows), pattern % actions] += random.choice([0, 3 * noise])
    counts = random.integers(1, random.choice([2, 6]), rows)
    min_leaf = int(random.choice([1, 2, 1 + counts.sum() // 8, 1 + counts.sum() // 3]))
    return ranks, rewards, counts, min_leaf


def exhaustive(ranks, rewards, counts, depth, min_leaf):
    """Every tree in order of preference, of which `max` keeps the first best."""

    @cache
    def best(rows, depth):
        index = np.array(rows)
        if depth == 0:
            totals = rewards[index].sum(axis=0)
            return Found(Leaf(int(totals.argmax())), totals.max())
        trees = [best(rows, depth - 1)]
        for feature, rank in enumerate(ranks[:, index]):
            for threshold in np.unique(rank).tolist():
                sides = index[rank <= threshold], index[rank > threshold]
                if all(counts[side].sum() >= min_leaf for side in sides):
                    left, right = (best(tuple(side.tolist()), depth - 1) for side in sides)
                    tree = Split(feature, threshold, left.tree, right.tree)
                    trees.append(Found(tree, left.reward + right.reward))
        return max(trees, key=lambda found: found.reward)

    return best(tuple(range(len(counts))), depth)


def pair_sums(ranks, rewards, counts):
    sums = {}
    for j, k in itertools.combinations_with_replacement(range(len(ranks)), 2):
        sums[j, k] = np.zeros((ranks[j].max() + 1, ranks[k].max() + 1, rewards.shape[1] + 1))
        np.add.at(sums[j, k], (ranks[j], ranks[k]), np.column_stack([rewards, counts]))
    return sums


@cache
def solved(seed, depth):
    ranks, rewards, counts, min_leaf = draw(seed, rows={1: 60, 2: 50, 3: 22}[depth])
    problem = ranks, rewards, counts, depth, min_leaf
    return problem, exhaustive(*problem)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_tree_is_the_first_best_of_all_trees(method, depth):
    for seed in range(100):
        problem, expected = solved(seed, depth)
        assert best_tree(*problem) == expected, seed


@pytest.mark.parametrize("depth", [1, 2])
def test_pairwise_sums_give_the_same_tree(depth):
    for seed in range(100):
        (*cells, _, min_leaf), expected = solved(seed, depth)
        sums = {(j, k): grid for (j, k), grid in pair_sums(*cells).items() if j == k or depth == 2}
        assert best_tree_from_pairs(sums, depth, min_leaf) == expected, seed


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_rounding_row_order_and_scale_do_not_break_ties(method, depth):
    for seed in range(30):
        (ranks, rewards, counts, _, min_leaf), expected = solved(seed, depth)
        random = np.random.default_rng(seed)
        scale, offset = random.choice([1e-200, 0.1, 1e200]), random.choice([0, 1e9])
        rounded = (rewards + offset) * scale * (1 + random.integers(-1, 2, rewards.shape) * 2e-16)
        order = random.permutation(len(counts))
        found = best_tree(ranks[:, order], rounded[order], counts[order], depth, min_leaf)
        assert found == best_tree(ranks, rounded, counts, depth, min_leaf), seed
        assert found.tree == expected.tree, seed
        if depth < 3:
            sums = pair_sums(ranks, rounded, counts)
            assert best_tree_from_pairs(sums, depth, min_leaf).tree == expected.tree, seed


def test_bounds_and_threads_lose_nothing_on_larger_inputs(monkeypatch):
    monkeypatch.setattr(best, "table_is_quicker", lambda *_: False)
    monkeypatch.setattr(sweep, "ROWS_FOR_BOUNDS", 0)
    monkeypatch.setattr(sweep, "ROWS_FOR_THREADS", 200)
    monkeypatch.setattr(sweep, "ROWS_FOR_RUNS", 20)
    monkeypatch.setattr(sweep, "LEAST_GAP", 0)
    for seed in range(100):
        *cells, min_leaf = draw(seed, rows=400)
        expected = best_tree_from_pairs(pair_sums(*cells), 2, min_leaf)
        assert best_tree(*cells, 2, min_leaf) == expected, seed


def test_a_small_gain_beside_large_rewards_is_found():
    rewards = np.array([[1e9, 0], [0, 1e-3]])
    found = best_tree(np.array([[0, 1]]), rewards, np.ones(2, int), 1, 1)
    assert found == Found(Split(0, 0, Leaf(0), Leaf(1)), pytest.approx(1e9 + 1e-3, abs=1e-6))


@pytest.mark.parametrize("features", [0, 2])
def test_nothing_to_split_on_gives_one_leaf(features):
    rewards = np.array([[1.0, 0], [0, 2]])
    assert best_tree(np.zeros((features, 2)), rewards, np.ones(2, int), 3, 1) == Found(Leaf(1), 2)


@pytest.mark.parametrize(
    ("rank", "reward", "depth", "min_leaf", "message"),
    [
        (0, np.nan, 1, 1, "finite"),
        (0, np.inf, 1, 1, "finite"),
        (-1, 0, 1, 1, "ranks from 0"),
        (0, 0, 4, 1, "depth"),
        (0, 0, 1, 0, "min_leaf"),
    ],
)
def test_bad_input_is_refused(rank, reward, depth, min_leaf, message):
    with pytest.raises(ValueError, match=message):
        best_tree(np.array([[rank]]), np.array([[0.0, reward]]), np.ones(1, int), depth, min_leaf)


def test_the_estimate_tells_quick_searches_from_hopeless_ones():
    assert estimated_seconds([2] * 30, 10_000, 2, 3, 1) < 1
    assert estimated_seconds([400_000] * 10, 400_000, 2, 2, 1) < 60
    assert estimated_seconds([100_000] * 10, 100_000, 2, 3, 1) > 3_600


def test_trees_and_estimates_need_no_compiler():
    code = "import sys, ame_sql.policy.learn, ame_sql.policy.orders; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_bounds_lose_nothing_where_one_action_is_best_nearly_everywhere(monkeypatch):
    monkeypatch.setattr(sweep, "ROWS_FOR_RUNS", 100)
    for seed in range(12):
        random, n = np.random.default_rng(seed), 1500
        ranks = np.array([random.permutation(n) // tied for tied in (1, 1, 3, 400)])
        rewards = random.normal(size=(n, 2 + seed % 2))
        rewards[:, 1] += 0.4 * (1 + seed % 3)
        found = []
        for least in (0, n + 1):
            monkeypatch.setattr(sweep, "ROWS_FOR_BOUNDS", least)
            found.append(best_tree(ranks, rewards, np.ones(n, int), 2, 1 + seed % 4 * 3))
        assert found[0] == found[1], seed
