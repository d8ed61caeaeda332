"""Agreement with brute force on random small inputs."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ame_sql
from ame_sql.methods.ame import blocks
from tests.oracle import Oracle
from tests.support import check_invariants, dropped, effect

SEEDS = st.integers(0, 10**6)


def draw(random, rows, levels, slopes, gaps=0.0):
    codes = {f"x{j}": random.permutation(np.arange(rows) % n) for j, n in enumerate(levels)}
    frame = pd.DataFrame(codes)
    outcome = frame.to_numpy() @ slopes + random.normal(size=rows)
    treated = np.r_[0, 1, random.random(rows - 2) < 0.4].astype(int)
    frame = frame.mask(random.random(frame.shape) < gaps)
    return frame.assign(id=range(rows), treated=treated, outcome=outcome + treated)


def inputs(seed, gaps=0.0):
    random = np.random.default_rng(seed)
    levels = random.integers(2, 6, size=random.integers(2, 7))
    slopes = random.choice([0, 0, 0.2, 1], size=len(levels))
    data = draw(random, random.integers(30, 120), levels, slopes, gaps)
    return data, draw(random, 150, levels, slopes, gaps), [f"x{j}" for j in range(len(levels))]


OPTIONS = st.fixed_dictionaries(
    {"replace": st.booleans(), "epsilon": st.sampled_from([0.25, 1, 100])},
    optional={
        "C": st.sampled_from([0, 1, 50]),
        "pe_scale": st.sampled_from([1, 0.1]),
        "max_iterations": st.integers(1, 9),
        "min_unmatched_treated": st.sampled_from([0.1, 0.4]),
        "exact": st.just(["x1"]),
    },
)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["flame", "dame"])
@settings(max_examples=25)
@given(seed=SEEDS, options=OPTIONS, gaps=st.sampled_from([0, 0.1]), weighted=st.booleans())
def test_matches_as_brute_force_does(engine, monkeypatch, method, seed, options, gaps, weighted):
    # These small pools go through every plan that large ones do.
    monkeypatch.setattr(blocks, "STATEMENT", [1, 30, blocks.STATEMENT][seed // 3 % 3])
    data, holdout, names = inputs(seed, gaps)
    if method == "dame":
        options = options | {"flame_iterations": seed % 3}
    if weighted:  # small whole numbers, so that sets tie
        options = {name: value for name, value in options.items() if name != "pe_scale"}
        options["weights"] = {name: 1 + (seed >> at) % 3 for at, name in enumerate(names)}
    oracle = Oracle(data, holdout, names, method=method, **options)

    options = options if weighted else options | {"pe": "linear", "holdout": holdout}
    with getattr(ame_sql, method)(data, db=engine.db, covariates=names, **options) as result:
        check_invariants(result)
        assert dropped(result) == [sorted(each) for each in oracle.sets]
        assert list(result.iterations().pe) == pytest.approx([oracle.pe(d) for d in oracle.sets])
        members = result.members().groupby("group_id").unit_id.agg(frozenset)
        assert sorted(map(sorted, members)) == sorted(
            sorted(r["id"] for r in g) for g in oracle.groups
        )
        matched = result.units().query("status == 'matched'")
        assert dict(zip(matched.unit_id, members[matched.group_id], strict=True)) == {
            unit: {row["id"] for row in group} for unit, group in oracle.main.items()
        }
        for estimand, arms in {"ATT": [1], "ATC": [0], "ATE": [0, 1]}.items():
            if oracle.main:
                assert effect(result, estimand).unadjusted == pytest.approx(oracle.unadjusted(arms))


@settings(max_examples=15)
@given(seed=SEEDS)
def test_dame_gives_each_unit_its_heaviest_set(engine, seed):
    data, _, names = inputs(seed)
    weights = dict(zip(names, np.random.default_rng(seed).random(len(names)) + 0.01, strict=True))
    options = {"weights": weights, "replace": True, "epsilon": 1, "estimand": "ATE"}
    with ame_sql.dame(data, db=engine.db, covariates=names, **options) as result:
        sets, units = dropped(result), result.units()

    best = np.zeros(len(data))
    for kept in (list(each) for n in range(len(names)) for each in combinations(names, n + 1)):
        has_match = data.groupby(kept).treated.transform("nunique") == 2
        best = np.maximum(best, has_match * sum(weights[name] for name in kept))
    given_weight = [
        0 if pd.isna(at) else sum(w for name, w in weights.items() if name not in sets[at - 1])
        for at in units.iteration
    ]
    assert given_weight == pytest.approx(list(best))
