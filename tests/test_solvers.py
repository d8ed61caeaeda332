"""The in-memory solvers, against brute force and SciPy's assignment solver."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from ame_sql.errors import InputError
from ame_sql.methods.distance.solvers import optimal as assignment
from ame_sql.methods.distance.solvers.greedy import greedy
from ame_sql.methods.distance.solvers.optimal import MAX_ELIGIBLE_PAIRS, full, optimal
from ame_sql.methods.distance.solvers.problem import Points, Problem

SHAPES = pytest.mark.parametrize(
    ("axes", "calipers"), [(1, 0), (1, 1), (2, 0), (5, 2)], ids=["line", "line+1", "plane", "5d+2"]
)
SOLVERS = {
    "closest": lambda p: greedy(p, ratio=2, replace=False, priority=None),
    "largest": lambda p: greedy(p, ratio=2, replace=False, priority=-p.focal.position[:, 0]),
    "replace": lambda p: greedy(p, ratio=2, replace=True, priority=None),
    "optimal": lambda p: optimal(p, ratio=2),
    "full": full,
}


def problems(axes, calipers, count):
    """Small and middling problems with ties, strata, poor overlap and empty arms, and a ratio."""
    for seed in range(count):
        rng = np.random.default_rng([seed, axes, calipers])
        most = 300 if seed % 10 == 0 else rng.choice([3, 12, 50])
        grain = rng.choice([2.0**-30, 0.125, 1, 4])
        labels = rng.choice([0, 3, 4, 9, 2**31, 2**62], rng.choice([1, 1, 2, 6]), replace=False)
        arms = []
        for shift in rng.choice([0, 0.5, 3]), 0:
            n = rng.integers(most + 1)
            values = np.round(rng.normal(shift, 1, (n, axes + calipers)) / grain) * grain
            draw = rng.permutation(n) * 2**40 - 2**45
            arms.append(Points(values[:, :axes], values[:, axes:], rng.choice(labels, n), draw))
        max_distance = rng.choice([np.inf, np.inf, 0, 0.125, 0.5, 1]) * axes
        widths = rng.choice([0, 0.25, 1, 3], calipers)
        yield Problem(*arms, widths, max_distance), int(rng.choice([1, 1, 2, 3]))


def unconstrained(focal, others):
    arms = (
        Points(x, np.empty((len(x), 0)), np.zeros(len(x), int), np.arange(len(x)))
        for x in (focal, others)
    )
    return Problem(*arms, np.empty(0), np.inf)


def matrix(problem):
    """Every distance; infinite where the pair is not eligible."""
    a, b = problem.focal, problem.others
    distance = np.sqrt(((a.position[:, None] - b.position) ** 2).sum(axis=2))
    eligible = (abs(a.bounded[:, None] - b.bounded) <= problem.widths).all(axis=2)
    eligible &= (a.stratum[:, None] == b.stratum) & (distance <= problem.max_distance)
    return np.where(eligible, distance, np.inf)


def checked(pairs, distance):
    """The pairs, sorted, once they prove distinct, eligible and rightly measured."""
    edges = sorted(zip(pairs.focal.tolist(), pairs.other.tolist(), strict=True))
    assert len(set(edges)) == len(edges)
    assert np.isfinite(pairs.distance).all()
    np.testing.assert_allclose(pairs.distance, distance[pairs.focal, pairs.other], rtol=1e-14)
    return edges


def brute_greedy(problem, distance, ratio, priority):
    i, j = np.nonzero(np.isfinite(distance))
    first = distance[i, j] if priority is None else priority[i]
    order = np.lexsort([problem.others.draw[j], distance[i, j], problem.focal.draw[i], first])
    owner = {}
    for _ in range(ratio):
        served = set()
        for unit, other in zip(i[order].tolist(), j[order].tolist(), strict=True):
            if unit not in served and other not in owner:
                served.add(unit)
                owner[other] = unit
    return sorted((unit, other) for other, unit in owner.items())


def assert_optimal(problem, ratio):
    distance, pairs = matrix(problem), optimal(problem, ratio=ratio)
    checked(pairs, distance)
    assert np.bincount(pairs.focal).max(initial=0) <= ratio
    assert np.bincount(pairs.other).max(initial=0) <= 1
    copies = distance.repeat(ratio, axis=0)
    penalty = 1 + min(copies.shape) * copies[np.isfinite(copies)].max(initial=0)
    best = copies[linear_sum_assignment(np.minimum(copies, penalty))]
    best = best[np.isfinite(best)]
    assert len(pairs.distance) == len(best)
    assert pairs.distance.sum() == pytest.approx(best.sum(), rel=1e-10)


def assert_cheapest_stars(problem):
    distance, pairs = matrix(problem), full(problem)
    checked(pairs, distance)
    rows, columns = (np.flatnonzero(np.isfinite(distance).any(axis)) for axis in (1, 0))
    assert set(pairs.focal) == set(rows)
    assert set(pairs.other) == set(columns)
    degrees = np.bincount(pairs.focal)[pairs.focal], np.bincount(pairs.other)[pairs.other]
    assert (np.minimum(*degrees) == 1).all()
    distance = distance[np.ix_(rows, columns)]
    across, down = distance.min(1, initial=np.inf), distance.min(0, initial=np.inf)
    saving = np.maximum(across[:, None] + down - distance, 0)
    least = across.sum() + down.sum() - saving[linear_sum_assignment(-saving)].sum()
    assert pairs.distance.sum() == pytest.approx(least, rel=1e-10)


@SHAPES
@pytest.mark.parametrize("order", ["closest", "largest", "tied"])
def test_greedy_gives_the_pairs_of_brute_force(axes, calipers, order):
    for problem, ratio in problems(axes, calipers, 120):
        focal, distance = problem.focal, matrix(problem)
        priority = {"largest": -focal.position[:, 0], "tied": focal.draw % 3}.get(order)
        pairs = greedy(problem, ratio=ratio, replace=False, priority=priority)
        assert checked(pairs, distance) == brute_greedy(problem, distance, ratio, priority)


@SHAPES
def test_replacement_takes_the_nearest_and_of_ties_the_least_used(axes, calipers):
    for problem, ratio in problems(axes, calipers, 120):
        distance, priority = matrix(problem), problem.focal.draw
        uses, expected = np.zeros(distance.shape[1]), []
        for unit in np.argsort(priority):
            nearest = np.lexsort([problem.others.draw, uses, distance[unit]])[:ratio]
            nearest = nearest[np.isfinite(distance[unit, nearest])]
            uses[nearest] += 1
            expected += [(unit, other) for other in nearest]
        pairs = greedy(problem, ratio=ratio, replace=True, priority=priority)
        assert checked(pairs, distance) == sorted(expected)


@SHAPES
def test_optimal_has_the_most_pairs_and_then_the_least_distance(axes, calipers):
    for problem, ratio in problems(axes, calipers, 300):
        assert_optimal(problem, ratio)


@SHAPES
def test_full_matching_is_the_cheapest_cover_by_stars(axes, calipers):
    for problem, _ in problems(axes, calipers, 300):
        assert_cheapest_stars(problem)


@pytest.mark.parametrize("axes", [1, 2, 10])
def test_optima_hold_when_partners_lie_far_beyond_the_nearest(axes):
    rng = np.random.default_rng(axes)
    problem = unconstrained(rng.normal(2, 1, (400, axes)), rng.normal(0, 1, (450, axes)))
    assert_optimal(problem, 1)
    assert_cheapest_stars(problem)


@SHAPES
@pytest.mark.parametrize("solver", SOLVERS)
def test_row_order_does_not_change_the_pairs(axes, calipers, solver):
    rng = np.random.default_rng(0)

    def shuffled(points):
        order = rng.permutation(len(points.draw))
        return Points(*(column[order] for column in astuple(points)))

    def by_draw(problem):
        pairs = SOLVERS[solver](problem)
        draws = problem.focal.draw[pairs.focal], problem.others.draw[pairs.other]
        return sorted(zip(*draws, pairs.distance, strict=True))

    for problem, _ in problems(axes, calipers, 40):
        other = replace(problem, focal=shuffled(problem.focal), others=shuffled(problem.others))
        assert by_draw(other) == by_draw(problem)


@pytest.mark.parametrize("axes", [1, 2])
def test_full_matching_splits_tied_units_into_even_small_sets(axes):
    values = np.arange(3.0)[:, None].repeat(axes, axis=1)
    pairs = full(unconstrained(values.repeat(50, axis=0), values.repeat(200, axis=0)))
    assert np.bincount(pairs.focal).tolist() == [4] * 150


@pytest.mark.parametrize("axes", [1, 2])
def test_optimal_shares_scarce_others_among_tied_units(axes):
    pairs = optimal(unconstrained(np.zeros((40, axes)), np.ones((80, axes))), ratio=3)
    assert np.bincount(pairs.focal).tolist() == [2] * 40


@pytest.mark.parametrize("solver", ["optimal", "full"])
def test_too_many_eligible_pairs_are_refused_and_the_remedies_work(solver):
    n = int(1.1 * MAX_ELIGIBLE_PAIRS**0.5)
    position = np.arange(2.0 * n).reshape(n, 2)
    problem = unconstrained(position, position)
    with pytest.raises(InputError, match=r"exact.*caliper.*nearest.*score"):
        SOLVERS[solver](problem)
    split = replace(problem.focal, stratum=np.arange(n) // 4)
    for remedied in (
        replace(problem, max_distance=1.0),
        replace(problem, focal=split, others=split),
        unconstrained(position[:, :1], position[:, :1]),
    ):
        assert len(SOLVERS[solver](remedied).focal) == n


@pytest.mark.parametrize("margin", [4.0, 1e-3], ids=["usual", "too narrow"])
def test_tolls_from_an_auction_still_give_the_least_total(monkeypatch, margin):
    monkeypatch.setattr(assignment, "_PATIENCE", 0.0)
    monkeypatch.setattr(assignment, "_MARGIN", margin)
    for problem, ratio in problems(2, 0, 40):
        assert_optimal(replace(problem, max_distance=np.inf), ratio)
