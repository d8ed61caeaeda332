"""Survey weights give the population's effect."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from tests.support import effect, printed


def survey(n=1_500, seed=0):
    """The rich are oversampled, and gain 1 from the treatment; the others gain 3."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame({name: random.choice(list("abc"), n) for name in ("region", "plan")})
    rich, age = random.random(n) < 0.5, random.normal(size=n)
    data = data.assign(id=range(n), age=age, w=np.where(rich, 10, 90) * random.uniform(1, 2, n))
    data["treated"] = (random.logistic(size=n) < age / 2 - 0.5) * 1
    data["gain"] = np.where(rich, 1, 3)
    data["outcome"] = age + 2 * rich + data.gain * data.treated + random.normal(size=n)
    return data


def mean(rows, column="outcome"):
    return np.average(rows[column], weights=rows.w)


@pytest.mark.slow
@pytest.mark.spark
@pytest.mark.parametrize("estimand", ["ATT", "ATE"])
def test_exact_matching_weighs_cells_and_their_units(engine, estimand):
    data, cells = survey(600), ["region", "plan"]
    data.loc[:4, "w"] = 0
    options = {"covariates": cells, "sample_weight": "w", "estimand": estimand, "adjust": False}
    ame_sql.exact(engine.put("people", data), db=engine.db, into="m", **options)
    result, data = ame_sql.load("m", engine.db), data[5:]
    whom = data[data.treated == 1] if estimand == "ATT" else data
    shares, estimate, variance = whom.groupby(cells).w.sum() / whom.w.sum(), 0, 0
    for (*cell, arm), rows in data.groupby([*cells, "treated"]):
        u, share = rows.w.to_numpy() / rows.w.sum(), shares[tuple(cell)]
        estimate += (2 * arm - 1) * share * mean(rows)
        left = 1 - 2 * u + u @ u  # of a unit's variance, in its distance from the mean
        variance += share**2 * u @ u * (u**2 @ (rows.outcome - mean(rows)) ** 2) / (u**2 @ left)

    row, treated = effect(result, estimand), data.treated == 1
    assert [row.estimate, row.std_error] == pytest.approx([estimate, variance**0.5])
    assert row.total == pytest.approx(estimate * whom.w.sum())
    assert row.raw_difference == pytest.approx(mean(data[treated]) - mean(data[~treated]))
    assert row.n_treated == treated.sum()
    units = result.units().assign(w=lambda units: units.weight)
    assert list(units.status[:6]) == ["missing"] * 5 + ["matched"]
    assert mean(units[units.treated]) - mean(units[~units.treated]) == pytest.approx(estimate)
    assert units[5:].groupby("treated").weight.mean().tolist() == pytest.approx([1, 1])
    again = result.effects(outcomes=["outcome", "age"]).iloc[0]
    assert [again.estimate, again.std_error] == pytest.approx([row.estimate, row.std_error])


CASES = [("flame", {}), ("flame", {"replace": True}), ("nearest", {"ratio": 2, "replace": True})]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "options"), CASES)
def test_equal_weights_change_only_the_total(engine, method, options):
    run, source = getattr(ame_sql, method), engine.put("people", survey(600).assign(w=7))
    options = options | {"covariates": ["region", "plan", "age"], "db": engine.db}
    plain, weighted = run(source, **options), run(source, sample_weight="w", **options)
    expected = plain.effects().assign(total=lambda rows: 7 * rows.total)
    for found, wanted in [
        (weighted.effects(), expected),
        (weighted.balance(), plain.balance()),
        (weighted.units(), plain.units()),
        (weighted.effects(by="plan").drop(columns="total"), plain.effects(by="plan")),
    ]:
        shared = found.columns.intersection(wanted.columns).drop("run_id", errors="ignore")
        pd.testing.assert_frame_equal(found[shared], wanted[shared], rtol=1e-5, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("method", [ame_sql.flame, ame_sql.nearest])
@pytest.mark.parametrize("cluster", [False, "region_id"])
def test_the_effect_is_the_population_s(method, cluster):
    data = survey(4_000).assign(region_id=lambda d: d.id % 80)
    options = {"covariates": ["plan", "age"], "cluster": cluster}
    row = effect(method(data, sample_weight="w", **options))
    assert abs(row.estimate - mean(data[data.treated == 1], "gain")) < 3 * row.std_error < 0.3
    assert effect(method(data, **options)).estimate < 2.3


def test_the_command_takes_the_weights_out_of_all(tmp_path):
    data = survey(300)[["region", "treated", "outcome", "w"]]
    data.to_csv(path := tmp_path / "people.csv", index=False)
    found = printed("exact", path, "--covariates", "all", "--sample-weight", "w")["effects"][0]
    expected = effect(ame_sql.exact(data, covariates=["region"], sample_weight="w"))
    assert found["estimate"] == pytest.approx(expected.estimate)


@pytest.mark.parametrize("weight", [None, -1, np.inf])
def test_a_bad_weight_is_refused(weight):
    data = survey(100)
    data.loc[3, "w"] = weight
    with pytest.raises(ame_sql.InputError, match="sample_weight: 'w' is NULL, negative"):
        ame_sql.exact(data, covariates=["plan"], sample_weight="w")


def test_what_would_ignore_the_weights_refuses(duck):
    source = duck.put("people", survey(200))
    result = ame_sql.exact(source, db=duck.db, covariates=["plan"], sample_weight="w")
    for ask in (result.test, result.sensitivity, result.regress, result.policy, result.sql):
        with pytest.raises(ame_sql.InputError, match="sample_weight"):
            ask()
