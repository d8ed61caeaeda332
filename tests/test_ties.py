"""Equally near neighbours: averaged under replacement, at a cost that is not their square."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import ame_sql
from ame_sql.methods.distance.solvers import greedy as solver
from ame_sql.methods.distance.solvers.problem import Points, Problem
from tests.support import effect, invoke, match, printed

FIVE = pd.DataFrame(
    {"id": range(5), "x": [1, 1, 1, 5, 5], "treated": [1, 0, 0, 1, 0], "outcome": [10, 0, 10, 0, 0]}
)
ON_SCORE = {"score": "s", "covariates": ["age"], "replace": True, "caliper": None, "adjust": False}


@pytest.mark.parametrize("distance", ["logit", "mahalanobis"])
def test_equally_near_controls_are_averaged(engine, distance):
    result = match(engine, FIVE, "nearest", replace=True, distance=distance)
    assert effect(result).estimate == pytest.approx(2.5)
    assert "ties averaged" in str(result)


def test_the_command_averages_ties_or_picks_one(tmp_path):
    FIVE.to_csv(path := tmp_path / "five.csv", index=False)
    command = "nearest", path, "--covariates", "x", "--replace"
    assert printed(*command)["effects"][0]["unadjusted"] == pytest.approx(2.5)
    assert printed(*command, "--ties", "one")["effects"][0]["unadjusted"] in (0, 5)
    assert "ties had no effect" in invoke(*command[:-1], "--ties", "one").stdout


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_each_unit_is_compared_with_all_its_nearest(engine, seed):
    random, n = np.random.default_rng(seed), 48
    estimand, ratio = ["ATT", "ATC", "ATE"][seed % 3], int(random.integers(1, 5))
    data = pd.DataFrame(
        {
            "id": range(n),
            "s": random.integers(random.choice([6, 30]), size=n) / 10,  # gaps tie but for rounding
            "age": random.integers(5, size=n),
            "g": random.choice(["a", "b"], n),
            "treated": np.arange(n) % 3 == 0,
            "outcome": random.normal(size=n),
        }
    )
    options = ON_SCORE | {"estimand": estimand, "ratio": ratio}
    treated, distance = data.treated.to_numpy(), cdist(data[["s"]], data[["s"]])
    if seed % 4 == 3:
        options |= {"score": None, "covariates": ["s", "age"], "distance": "mahalanobis"}
        x = data[["s", "age"]]
        within = x - x.groupby(treated).transform("mean")
        distance = cdist(x, x, "mahalanobis", VI=np.linalg.inv(within.T @ within / (n - 2)))
    if seed % 4 == 2 or seed == 7:
        options["calipers"] = {"age": 1}
        distance[cdist(data[["age"]], data[["age"]]) > 1] = np.inf
    if random.random() < 0.5:
        options["exact"] = ["g"]
        distance[data.g.to_numpy()[:, None] != data.g.to_numpy()] = np.inf
    if random.random() < 0.5:
        options["max_distance"] = 0.25
        distance[distance > 0.25] = np.inf
    distance[treated[:, None] == treated] = np.inf

    result = match(engine, data, "nearest", **options)
    members = result.members()
    group_of = members[members.distance.isna()].set_index("unit_id").group_id
    neighbours, effects, counted = members.dropna(), [], []
    for unit in np.flatnonzero({"ATT": treated, "ATC": ~treated, "ATE": np.ones(n)}[estimand]):
        nearest = np.sort(distance[unit][np.isfinite(distance[unit])])[:ratio]
        expected = np.flatnonzero(distance[unit] <= nearest.max(initial=-1) + 1e-9)
        found = neighbours[neighbours.group_id == group_of.get(unit)].sort_values("unit_id")
        assert list(found.unit_id) == list(expected)
        if len(expected):
            focal = group_of.index[group_of == group_of[unit]]
            least = distance[np.ix_(focal, expected)].min(axis=0)
            np.testing.assert_allclose(found.distance, least, atol=1e-8)
            gap = data.outcome[unit] - data.outcome[expected].mean()
            effects.append(gap if treated[unit] else -gap)
            counted += list(nearest)
    assert effect(result, estimand).estimate == pytest.approx(np.mean(effects))
    details = result.to_dict()["details"]
    assert details["n_pairs"] == len(counted)
    assert details["total_distance"] == pytest.approx(sum(counted), abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("calipers", [None, {"age": 5}])
@pytest.mark.parametrize("spread", [0, 1])
def test_a_tie_is_stored_once_however_many_units_it_serves(engine, calipers, spread):
    data = pd.DataFrame({"id": range(400), "treated": np.arange(400) % 2, "outcome": 1.0})
    data = data.assign(s=data.treated * data.id * spread, age=30 + data.id // 200)
    result = match(engine, data, "nearest", calipers=calipers, **ON_SCORE)
    assert len(result.members()) == 400


def test_nobody_in_reach_is_no_match(engine):
    data = FIVE.assign(s=FIVE.id, age=FIVE.id)
    for options in {"max_distance": 0.5}, {"calipers": {"age": 0.5}}:
        with match(engine, data, "nearest", **ON_SCORE, **options) as result:
            assert "No units matched" in str(result)


def test_too_many_different_ties_are_refused(monkeypatch):
    monkeypatch.setattr(solver, "MAX_TIED", 0)
    data = pd.DataFrame({"id": range(200), "s": 0, "treated": np.arange(200) % 2, "outcome": 1.0})
    with pytest.raises(ame_sql.InputError, match="ties='one'"):
        ame_sql.nearest(data.assign(age=data.id), calipers={"age": 50}, **ON_SCORE)


def aged(ages, scores):
    rows = np.arange(len(ages))
    return Points(scores[:, None], ages[:, None], np.zeros_like(rows), rows)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["all", "one", "closest", "in turn"])
def test_tied_scores_under_a_caliper_are_not_searched_pair_by_pair(design):
    """At this size, a search through the tie for each unit takes minutes."""
    n = 300_000
    arm = aged(np.where(np.arange(n) % 4, 30.0, 36.0), np.zeros(n))
    problem = Problem(arm, arm, np.array([5.0]), np.inf)
    if design == "all":
        pairs = solver.with_ties(problem, ratio=1).neighbours
    else:
        priority = None if design == "closest" else arm.bounded[:, 0]
        pairs = solver.greedy(problem, ratio=1, replace=design == "one", priority=priority)
    assert len(set(pairs.other)) == n
    assert (arm.bounded[pairs.focal] == arm.bounded[pairs.other]).all()


def test_controls_that_are_taken_are_not_searched_again():
    """As above: three quarters of the focal units find that all within their caliper are gone."""
    n = 300_000
    scores = np.linspace(0, 1, n)
    others = aged(np.where(np.arange(n) % 4, 30.0, 33.0), scores)
    problem = Problem(aged(np.full(n, 36.0), scores), others, np.array([5.0]), np.inf)
    pairs = solver.greedy(problem, ratio=1, replace=False, priority=np.arange(n) % 4)
    assert len(pairs.other) == n / 4
