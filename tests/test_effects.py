"""Estimates, standard errors and balance, against direct computation."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ame_sql
from benchmarks.coverage import one_draw
from tests.support import COVARIATES, assert_same, corrections, effect, match, read

DATA, HOLDOUT = read(), read("ame_holdout.csv")
SYNTH = read("synth.csv").rename(columns={"treat": "treated", "y": "outcome"})


def test_one_group_gives_welch_s_standard_error(engine):
    data = DATA.assign(side=np.where(DATA.id == 1, "alone", "together"))
    result = match(engine, data, "exact", covariates=["side"])
    control, treated = (arm.outcome for _, arm in data[1:].groupby("treated"))
    variance = stats.sem(treated) ** 2 + stats.sem(control) ** 2
    assert list(result.effects().std_error) == pytest.approx([variance**0.5] * 3)
    assert result.groups().cate_variance[0] == pytest.approx(variance)
    assert result.groups().cate[0] == pytest.approx(treated.mean() - control.mean())


def test_pairs_give_the_paired_t_test(engine):
    control, treated = np.random.default_rng(0).normal([[0], [0.4]], size=(2, 60)) + np.arange(60)
    data = pd.DataFrame({"pair": [*range(60)] * 2, "outcome": [*control, *treated]})
    data = data.assign(id=data.index, treated=data.index >= 60)
    row = effect(match(engine, data, "exact", covariates=["pair"]))
    test = stats.ttest_rel(treated, control)
    assert (row.p_value, row.ci_low, row.ci_high) == pytest.approx(
        (test.pvalue, *test.confidence_interval())
    )


def test_a_lone_pair_has_an_estimate_and_no_interval(engine):
    data = pd.DataFrame(
        {"id": [1, 2, 3], "x": [1, 1, 2], "treated": [0, 1, 1], "outcome": [1, 4, 9]}
    )
    result = match(engine, data, "exact")
    assert effect(result).estimate == 3
    assert effect(result)[["std_error", "ci_low", "p_value"]].isna().all()
    assert "too few units for an interval" in str(result)


@pytest.mark.parametrize("replace", [False, True])
def test_the_correction_subtracts_the_matched_units_model(engine, replace):
    with corrections() as made:
        result = match(engine, DATA, holdout=HOLDOUT, replace=replace, epsilon=2)
    (correction,) = made
    sample = correction.review.sample
    members = result.members().merge(DATA, left_on="unit_id", right_on="id")
    assert sorted(sample.y) == sorted(members.drop_duplicates("id").outcome)
    effects = {}
    for other in (0, 1):
        fitted = dict(zip(sample.y, correction.models(0)[other].predict(sample), strict=True))
        members["residual"] = members.outcome - members.outcome.map(fitted)
        means = members[members.treated == other].groupby("group_id").residual.mean()
        targets = members[members.is_main & (members.treated != other)]
        effects[other] = (targets.residual - targets.group_id.map(means)) * (1 - 2 * other)
    expected = [effects[0].mean(), pd.concat(effects.values()).mean(), effects[1].mean()]
    assert list(result.effects().estimate) == pytest.approx(expected, rel=1e-9)
    assert abs(effect(result).estimate - effect(result).unadjusted) > 0.01


def test_without_adjustment_the_estimate_is_the_unadjusted_one(engine):
    effects = match(engine, DATA, adjust=False).effects()
    assert list(effects.estimate) == list(effects.unadjusted)
    assert list(effects.std_error) == pytest.approx(
        list(ame_sql.flame(DATA, covariates="all").effects().unadjusted_std_error)
    )


def test_raw_values_remove_the_confounding_that_bins_hide(engine):
    random = np.random.default_rng(0)
    income = random.lognormal(size=20_000)
    treated = random.random(20_000) < income / (1 + income)
    data = pd.DataFrame({"income": income, "treated": treated, "id": range(20_000)})
    data["outcome"] = 3 * income + treated + random.normal(size=20_000)
    result = match(engine, data, "exact", bins={"income": 4})
    assert list(result.groups().eval("n_treated + n_control")) == [5000] * 4
    assert effect(result).unadjusted > 1.5
    assert effect(result).estimate == pytest.approx(1, abs=0.07)


def test_dates_are_binned_left_closed(engine):
    days = pd.to_datetime(["2023-12-31", "2024-01-01", "2024-03-01"] * 2)
    data = pd.DataFrame({"id": range(6), "joined": days, "treated": [0, 0, 0, 1, 1, 1]})
    result = match(
        engine, data, "exact", outcome=None, bins={"joined": ["2024-02-01", "2024-01-01"]}
    )
    assert [json.loads(shared)["joined"] for shared in result.groups().covariates] == [
        "(-inf, 2024-01-01)",
        "[2024-01-01, 2024-02-01)",
        "[2024-02-01, inf)",
    ]


@pytest.mark.parametrize("estimand", ["ATT", "ATE", "ATC"])
def test_balance_is_that_of_the_weights(engine, estimand):
    options = {"bins": {"x1": 3, "x2": 9, "x3": 6}, "weights": {"x1": 9, "x2": 9, "x3": 1, "g": 1}}
    result = match(
        engine,
        SYNTH,
        covariates=["x1", "x2", "x3", "g"],
        estimand=estimand,
        replace=True,
        **options,
    )
    balance, weights = result.balance(), result.units().weight
    arms = [SYNTH.treated == arm for arm in (0, 1)]
    columns = {("x3", None): SYNTH.x3} | {("g", level): SYNTH.g == level for level in set(SYNTH.g)}
    for (name, level), x in columns.items():
        is_level = balance.level == level if level else balance.level.isna()
        row = balance[(balance.covariate == name) & is_level].iloc[0]
        variances = [x[arm].var(ddof=0 if level else 1) for arm in arms]
        sd = np.sqrt(
            {"ATT": variances[1], "ATC": variances[0], "ATE": np.mean(variances)}[estimand]
        )
        after = [np.average(x[arm], weights=weights[arm]) for arm in arms]
        assert row.smd_before == pytest.approx((x[arms[1]].mean() - x[arms[0]].mean()) / sd)
        assert row.smd_after == pytest.approx((after[1] - after[0]) / sd)
        assert [row.mean_control_after, row.mean_treated_after] == pytest.approx(after)
        if not level:
            control, treated = (np.cov(x[arm], aweights=weights[arm]) for arm in arms)
            assert row.variance_ratio_after == pytest.approx(treated / control)


def test_a_binary_outcome_gives_a_risk_difference_and_ratio_however_it_is_spelled(engine):
    event = DATA.outcome > 6
    data = DATA.assign(
        outcome=np.where(event, "won", "lost"), treated=np.where(DATA.treated, "promo", "none")
    )
    result = match(
        engine, data, "exact", covariates=["plan"], positive="won", treated_value="promo"
    )
    for spelled in (event, event.astype(int), event.map({True: " Yes", False: "no"})):
        assert_same(result, ame_sql.exact(DATA.assign(outcome=spelled), covariates=["plan"]))
    units = result.units()
    control, treated = (
        np.average(a.outcome, weights=a.weight) for _, a in units.groupby("treated")
    )
    row = effect(result)
    assert (row.estimate, row.risk_ratio) == pytest.approx((treated - control, treated / control))
    assert 1 < row.risk_ratio_low < row.risk_ratio < row.risk_ratio_high


def test_each_class_has_the_effect_on_its_own_indicator(engine):
    classes = pd.cut(DATA.outcome, [-np.inf, 3, 7, np.inf], labels=["low", "mid", "high"]).astype(
        str
    )
    weights = dict(zip(COVARIATES, [30, 25, 17, 12, 7, 4, 2], strict=True))
    result = match(engine, DATA.assign(outcome=classes), weights=weights)
    assert list(result.units().outcome) == list(classes)
    for name, rows in result.effects().groupby("outcome_class"):
        binary = ame_sql.flame(
            DATA.assign(outcome=classes == name), covariates="all", weights=weights
        )
        columns = ["estimate", "std_error", "unadjusted", "risk_ratio"]
        np.testing.assert_allclose(rows[columns], binary.effects()[columns], rtol=1e-7)
        assert result.cate(1)[name] == pytest.approx(binary.cate(1))
    assert len(result.effects(by="plan")) == 3 * 3 * DATA.plan.nunique()


def test_data_without_an_outcome_is_matched_by_the_holdout_s(engine):
    holdout = HOLDOUT.rename(columns={"outcome": "spend"})
    result = match(
        engine, DATA.drop(columns="outcome"), outcome=None, holdout=holdout, holdout_outcome="spend"
    )
    assert result.effects().empty
    assert_same(
        result, ame_sql.flame(DATA, holdout=HOLDOUT, covariates="all"), ["members", "balance"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "cell", ["weak_confounder", "varying_effects+replace", "measured_unequal+nearest+replace+ate"]
)
def test_intervals_hold_the_true_effect(cell):
    errors, stated, covered = np.array([one_draw(cell, draw) for draw in range(300)]).T
    assert list(covered.mean(axis=1)) == pytest.approx([0.95, 0.95], abs=0.03)
    assert list((errors / stated).std(axis=1)) == pytest.approx([1, 1], abs=0.12)


@pytest.mark.parametrize(
    "change",
    [{"z": lambda h: h.z.str.upper()}, {"outcome": lambda h: h.outcome > 5}],
    ids=["other levels", "other outcome"],
)
def test_a_holdout_that_cannot_correct_leaves_that_to_the_data(change):
    data = ame_sql.simulate(4000, covariates=2).assign(z=lambda d: d.x2.map("pqr".__getitem__))
    options = {"covariates": ["x1", "z"], "weights": {"x1": 9, "z": 1}, "replace": True}
    data = data[(data.z != "r") | (data.treated == 1) | (data.x1 == 0)]  # some match only without z
    row = effect(ame_sql.flame(data, holdout=data.assign(**change), **options))
    assert row.unadjusted > 7
    assert row.estimate == pytest.approx(5, abs=0.15)


def test_a_share_that_never_varies_is_not_certain():
    data = pd.DataFrame({"a": [1, 1, 1, 1, 2], "treated": [1, 1, 0, 0, 0]})
    row = effect(ame_sql.exact(data.assign(outcome=data.treated), covariates=["a"]))
    assert row.estimate == 1
    assert row.ci_low < 0


def test_classes_that_look_like_yes_and_no_stay_apart():
    data = DATA.assign(outcome=np.array(list("NTF"))[DATA.id % 3])
    effects = ame_sql.exact(data, covariates=["plan"], categorical=["outcome"]).effects()
    assert set(effects.outcome_class) == set("NTF")
