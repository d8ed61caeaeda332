"""Doubly robust scores, and the effects that they give."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import ame_sql
from ame_sql.estimation import nuisance
from tests.support import DATA, effect, invoke, read

GIVEN = {"treatment": "treat", "outcome": "y", "propensity": "e", "predictions": ["mu0", "mu1"]}
LINEAR = {"propensity_model": LogisticRegression(), "outcome_model": LinearRegression()}


def confounded(rows=1200, arms=2):
    """Each arm adds 1 to the outcome, and x drives both."""
    random = np.random.default_rng(1)
    x, plan = random.normal(size=rows), random.choice(["a", "b", None], rows)
    treated = (np.outer(x, range(arms)) * 0.6 + random.gumbel(size=(rows, arms))).argmax(axis=1)
    outcome = 2 * x + (plan == "a") + treated + random.normal(size=rows) / 2
    columns = {"id": range(rows), "x": x, "plan": plan, "treated": treated, "outcome": outcome}
    return pd.DataFrame(columns)


def test_scores_and_effects_equal_the_reference(engine):
    data, expected = read("aipw_input.csv"), json.loads((DATA / "aipw.json").read_text())
    with ame_sql.aipw(engine.put("data", data), db=engine.db, **GIVEN) as result:
        gammas = result.scores()[["gamma0", "gamma1"]]
    pd.testing.assert_frame_equal(gammas, read("aipw_scores.csv").drop(columns="id"), rtol=1e-12)
    ate = effect(result, "ATE")
    assert [ate.estimate, ate.std_error] == pytest.approx([expected["ate"], expected["se"]], 1e-10)
    for arm in (0, 1):
        assert effect(result, f"E[Y({arm})]").estimate == pytest.approx(
            expected[f"mean_gamma{arm}"]
        )


def test_effects_within_arms_and_subgroups_follow_their_formulas(engine):
    data = read("aipw_input.csv").assign(weight=lambda d: (d.id % 3).map({0: "b", 1: "a'"}))
    with ame_sql.aipw(engine.put("data", data), db=engine.db, keep="weight", **GIVEN) as result:
        found = result.effects(by="weight").fillna({"weight": "none"})
    assert list(found.weight.unique()) == ["a'", "b", "none"]
    for name, d in data.fillna("none").groupby("weight"):
        t, odds = d.treat, d.e / (1 - d.e)
        ratios = {
            "ATT": ((t - (1 - t) * odds) * (d.y - d.mu0), t),
            "ATC": ((t / odds - (1 - t)) * (d.y - d.mu1), 1 - t),
        }
        for estimand, (total, share) in ratios.items():
            row = found.set_index(["weight", "estimand"]).loc[name, estimand]
            estimate = total.sum() / share.sum()
            error = (total - estimate * share).sem() / share.mean()
            assert [row.estimate, row.std_error] == pytest.approx([estimate, error])


def test_a_subgroup_without_an_arm_has_no_estimate():
    result = ame_sql.aipw(read("aipw_input.csv").eval("copy = treat"), keep="copy", **GIVEN)
    found = result.effects(by="copy").dropna(subset="estimate")
    assert list(zip(found["copy"], found.estimand, strict=True)) == [(0, "E[Y(0)]"), (1, "E[Y(1)]")]


def test_default_models_remove_confounding_alike_on_both_engines_and_in_any_order(duck, postgres):
    data, found = confounded(), []
    for engine, rows in ((duck, data), (postgres, data[::-1])):
        with ame_sql.aipw(engine.put("d", rows), db=engine.db, covariates="all", folds=2) as result:
            found.append(result.scores())
    pd.testing.assert_frame_equal(*found, rtol=1e-9, check_dtype=False)
    assert data.groupby("treated").outcome.mean().diff()[1] > 2
    assert effect(result, "ATE").ci_low < 1 < effect(result, "ATE").ci_high < 1.3


def test_no_unit_is_predicted_by_a_model_that_saw_its_fold():
    models = {"propensity_model": DummyClassifier(), "outcome_model": DummyRegressor()}
    scores = ame_sql.aipw(confounded(), covariates="x", **models).scores()
    assert sorted(scores.fold.unique()) == list(range(5))
    for fold, own in scores.groupby("fold"):
        others = scores[scores.fold != fold]
        assert own.e1.to_numpy() == pytest.approx(others.arm.mean())
        assert own.mu0.to_numpy() == pytest.approx(others.outcome[others.arm == 0].mean())


def test_a_sample_and_batches_serve_a_large_table(engine, monkeypatch):
    monkeypatch.setattr(nuisance, "SAMPLE_UNITS", 800)
    monkeypatch.setattr(nuisance, "BATCH_NUMBERS", 8000)
    data = confounded(5000).query("treated == 0 or id % 5 == 0")
    with ame_sql.aipw(engine.put("d", data), db=engine.db, covariates="all", **LINEAR) as result:
        scores = result.scores()
    assert "seeded sample" in str(result)
    assert scores.gamma1.notna().sum() == len(data)
    assert scores.e1.mean() == pytest.approx(data.treated.mean(), abs=0.02)
    assert effect(result, "ATE").estimate == pytest.approx(1, abs=0.1)


def test_more_batches_give_the_same_scores_from_no_more_scans(postgres, monkeypatch, caplog):
    source = postgres.put(
        "d", confounded(3000).assign(outcome=lambda d: d.outcome.mask(d.id < 700))
    )
    options = {"db": postgres.db, "covariates": "all", "missing_outcome": "drop", **LINEAR}
    caplog.set_level(logging.DEBUG, "ame_sql.sql")

    def run():
        caplog.clear()
        with ame_sql.aipw(source, **options) as result:
            return result.scores(), sum('_raw_units"' in statement for statement in caplog.messages)

    whole, scans = run()
    monkeypatch.setattr(nuisance, "BATCH_NUMBERS", 4000)
    batched, batched_scans = run()
    pd.testing.assert_frame_equal(batched, whole, rtol=1e-9)
    assert batched.gamma1.count() == 2300
    assert batched_scans == scans > 0


@pytest.mark.slow
def test_three_named_arms_are_compared_with_the_control(engine):
    data = confounded(arms=3)
    data["treated"] = data.treated.map({0: "none", 1: "mail", 2: "call"})
    options = {"db": engine.db, "covariates": "all", **LINEAR}
    with pytest.raises(ame_sql.InputError, match=r"'treated' has 3 values.*control_value"):
        ame_sql.aipw(engine.put("data", data), **options)
    with ame_sql.aipw("data", control_value="none", **options) as result:
        ates = result.effects().query("estimand == 'ATE'").set_index("arm").estimate
        assert dict(ates) == pytest.approx({"call": 2, "mail": 1}, abs=0.15)
        policy = result.policy(depth=1, min_leaf=300, cost=[0, 3, 0])
        assert set(policy.predict(data)) == {"mail"}
        with pytest.raises(ame_sql.InputError, match="two actions"):
            result.policy("cart")


def test_a_classifier_predicts_a_binary_outcome():
    data = confounded().assign(outcome=lambda d: np.where(d.outcome > 1, "won", "lost"))
    models = LINEAR | {"outcome_model": LogisticRegression()}
    scores = ame_sql.aipw(data, covariates="all", positive="won", **models).scores()
    assert scores.mu1.between(0, 1, inclusive="neither").all()
    assert list(scores.outcome) == list(data.outcome == "won")


def test_the_overlap_check_acts_and_says_so(engine):
    data = read("aipw_input.csv")
    extreme = ~data.e.between(0.1, 0.9)
    options = {"db": engine.db, "min_propensity": 0.1, **GIVEN}
    with ame_sql.aipw(engine.put("data", data), overlap="clip", **options) as clipped:
        expected = data.mu1 + data.treat * (data.y - data.mu1) / data.e.clip(lower=0.1)
        assert list(clipped.scores().gamma1) == pytest.approx(list(expected))
        assert f"{extreme.sum()} of 600" in str(clipped)
    with ame_sql.aipw("data", overlap="trim", **options) as trimmed:
        assert list(trimmed.scores().status == "trimmed") == list(extreme)
        kept = read("aipw_scores.csv")[~extreme]
        assert effect(trimmed, "ATE").estimate == pytest.approx((kept.gamma1 - kept.gamma0).mean())
    with pytest.raises(ame_sql.InputError, match=f"{extreme.sum()} of 600.*Set overlap"):
        ame_sql.aipw("data", overlap="error", **options)


def test_missing_rows_stay_in_the_table_and_are_counted(engine):
    data = confounded().astype({"treated": "Int64"})
    data.loc[:2, "treated"], data.loc[3:4, "outcome"] = None, None
    options = {"db": engine.db, "covariates": "all", **LINEAR}
    with pytest.raises(ame_sql.InputError, match=r"in 2 row.*missing_outcome"):
        ame_sql.aipw(engine.put("data", data), **options)
    with ame_sql.aipw("data", missing_outcome="drop", **options) as result:
        assert list(result.scores().query("status == 'missing'").unit_id) == list(range(5))
        assert "3 row(s) have a missing treatment" in str(result)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"id": 1}, {}, "must be unique"),
        ({"treated": 1}, {}, "arm 0 of 'treated' has 0"),
        ({"treated": lambda d: d.id}, {}, "'treated' has 1,200 values"),
        ({"treated": lambda d: d.id < 5}, {}, "a model needs 10"),
        ({"x": np.inf}, {}, "'x' has infinite"),
        ({"x": lambda d: d.treated * 100}, {}, "do not overlap"),
        ({}, {"covariates": "outcome"}, "is the outcome"),
        ({}, {"covariates": ()}, "covariates is required"),
        ({}, {"propensity": "x", "propensity_model": None}, "from 0 to 1"),
        ({}, {"predictions": "x", "outcome_model": None}, "one for each arm"),
        ({}, {"outcome_model": LogisticRegression()}, "Give a regressor"),
        ({}, {"sheet": "a"}, "sheet applies only"),
    ],
)
def test_bad_input_is_named(change, options, message):
    with pytest.raises(ame_sql.InputError, match=message):
        ame_sql.aipw(confounded().assign(**change), **{"covariates": "x", **LINEAR} | options)


def scored(x, treated, outcome, **options):
    data = pd.DataFrame(x).add_prefix("x").assign(treated=treated, outcome=outcome)
    return ame_sql.aipw(data.assign(id=range(len(x))), covariates=data.columns[:-2], **options)


def test_default_models_do_not_shrink_a_curved_confounder_or_miss_a_product():
    x = np.random.default_rng(0).uniform(-np.pi, np.pi, (1200, 10))
    truth = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 4
    y = truth + np.random.default_rng(1).normal(size=1200)
    predicted = scored(x, np.arange(1200) % 2, y, folds=2).scores().mu0
    assert np.polyfit(truth, predicted, 1)[0] > 0.85
    assert np.mean((predicted - truth) ** 2) < 0.15


@pytest.mark.slow
def test_default_models_still_find_what_is_not_additive():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (5000, 3))
    chance = np.where((np.abs(x[:, 0]) < 0.5) ^ (x[:, 1] > 0.2), 0.85, 0.15)
    arms = random.random(5000) < chance
    assert np.abs(scored(x, arms, x[:, 2]).scores().e1 - chance).mean() < 0.1
    assert np.abs(scored(x, np.arange(5000) % 2, arms).scores().mu0 - chance).mean() < 0.1


def test_default_models_take_constant_empty_and_outlying_columns():
    data = confounded(400).assign(
        same=1.0, empty=np.nan, none=None, gappy=lambda d: d.x.mask(d.x > 1)
    )
    data.loc[0, "x"] = 1e12
    result = ame_sql.aipw(data.astype({"none": "string"}), covariates="all")
    assert effect(result, "ATE").estimate == pytest.approx(1, abs=0.25)
    assert effect(ame_sql.aipw(data.assign(outcome=3), covariates="x"), "ATE").estimate == 0


def test_default_models_take_three_arms():
    ates = ame_sql.aipw(confounded(arms=3), covariates="all").effects().query("estimand == 'ATE'")
    assert list(ates.estimate) == pytest.approx([1, 2], abs=0.15)


def stores(rows=12_000, levels=1_200):
    """The effect is 1, and better stores treat more."""
    random = np.random.default_rng(0)
    store = random.integers(levels, size=rows)
    quality = random.normal(size=levels)[store]
    treated = random.random(rows) < 1 / (1 + np.exp(0.5 - 0.8 * quality))
    outcome = 0.7 * quality + treated + random.normal(size=rows)
    return pd.DataFrame({"id": range(rows), "store": store, "treated": treated, "outcome": outcome})


@pytest.mark.parametrize("kind", [int, str])
def test_a_confounder_of_many_levels_is_removed_alike_on_both_engines(duck, postgres, kind):
    data, found = stores(), []
    data["store"] = data.store if kind is int else "s" + data.store.astype(str)
    for engine, rows in ((duck, data), (postgres, data[::-1])):
        with ame_sql.aipw(engine.put("d", rows), db=engine.db, covariates="store") as result:
            found.append(result.scores())
    pd.testing.assert_frame_equal(*found, rtol=1e-9, check_dtype=False)
    assert data.groupby("treated").outcome.mean().diff()[True] > 1.4
    assert effect(result, "ATT").estimate == pytest.approx(1, abs=0.05)


def test_a_fold_is_not_predicted_from_its_own_outcomes_by_level():
    data, options = stores(3000, 300), {"covariates": "store", "categorical": "store"}
    before = ame_sql.aipw(data, **options).scores()
    is_own = before.fold == 0
    after = ame_sql.aipw(data.assign(outcome=data.outcome + 9 * is_own), **options).scores()
    pd.testing.assert_frame_equal(*(each[is_own][["e1", "mu0", "mu1"]] for each in (before, after)))
    flipped = ame_sql.aipw(data.assign(treated=data.treated ^ is_own), **options).scores()
    assert list(flipped.e1[is_own]) == list(before.e1[is_own])


def partly_closed():
    """Nobody in the zone "closed" is treated. Treatment would harm them, and adds 1 elsewhere."""
    data = confounded(2400).assign(zone=["closed", "a", "b"] * 800)
    is_closed = data.zone == "closed"
    outcome = data.outcome + is_closed * (5 - data.treated)
    return data.assign(treated=data.treated * ~is_closed, outcome=outcome)


def test_only_the_effects_that_need_never_treated_units_are_withheld(engine):
    data, options = partly_closed(), {"db": engine.db, "covariates": "all"}
    with ame_sql.aipw(engine.put("d", data), into="s", **options) as result:
        assert list(result.effects().dropna(subset="estimate").estimand) == ["ATT", "E[Y(0)]"]
        att = effect(result, "ATT")
        assert att.estimate == pytest.approx(1, abs=0.1)
        ates = result.effects(by="zone").query("estimand == 'ATE'")
        assert list(ates.estimate.isna()) == [False, False, True]
        assert list(result.scores().status == "unsupported") == list(data.zone == "closed")
        open_units = result.scores().query("zone != 'closed'")
        values = result.policy(depth=1).value().estimate
        assert list(values[1:]) == pytest.approx(list(open_units[["gamma0", "gamma1"]].mean()))
    summary = " ".join(str(ame_sql.load("s", db=engine.db)).split())
    assert "ATE withheld" in summary
    assert "800 have a chance below 0.01 of treatment" in summary
    assert "withheld" in invoke("show", "s", "--db", engine.db).output

    data.loc[0, "outcome"] = 1e15
    with ame_sql.aipw(engine.put("moved", data), **options) as moved:
        assert effect(moved, "ATT").estimate == pytest.approx(att.estimate, rel=1e-12)


def test_a_given_propensity_of_zero_withholds_too():
    data = partly_closed().assign(e=lambda d: (d.zone != "closed") / 2)
    result = ame_sql.aipw(data, covariates="all", propensity="e")
    assert list(result.effects().dropna(subset="estimate").estimand) == ["ATT", "E[Y(0)]"]


@pytest.mark.parametrize("given", [{}, {"predictions": ["x", "x"]}])
def test_a_cutoff_gives_no_number(given):
    data = confounded(6000).assign(treated=lambda d: d.x > 0)
    with pytest.raises(ame_sql.InputError, match="do not overlap"):
        ame_sql.aipw(data, covariates=["x", "plan"], **given)


def test_an_arm_is_not_withheld_for_being_rare():
    data = confounded(8000).assign(treated=lambda d: d.id % 125 == 0)
    assert ame_sql.aipw(data, covariates="all").effects().estimate.notna().all()


def test_scores_never_replace_the_table_that_they_read(engine):
    given = {"covariates": "x", "db": engine.db, "into": "s", **LINEAR}
    before = ame_sql.aipw(engine.put("d", confounded(200)), **given).scores()
    with pytest.raises(ame_sql.InputError, match="into would replace"):
        ame_sql.aipw("s_scores", id="unit_id", treatment="arm", **given)
    pd.testing.assert_frame_equal(ame_sql.load("s", db=engine.db).scores(), before)


def test_folds_fitted_side_by_side_give_the_same_scores(monkeypatch):
    monkeypatch.setattr("ame_sql.estimation.nuisance._MANY_UNITS", 0)
    monkeypatch.setattr("ame_sql.estimation.nuisance._ROWS_AT_ONCE", 50)
    data = ame_sql.simulate(600, covariates=3)
    one, many = (ame_sql.aipw(data, covariates="all", threads=n).effects() for n in (1, 4))
    np.testing.assert_allclose(one.estimate, many.estimate, rtol=1e-12)
