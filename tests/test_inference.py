"""Tests, bounds and models beyond pairs: against brute force, and on designs they must refuse."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ame_sql
from ame_sql import InputError
from ame_sql.inference import survival
from ame_sql.inference.bounds import Margins
from benchmarks.null_rates import rejection_rates
from tests.support import effect, printed

SHAPES = [(1, 1), (1, 2), (2, 1), (2, 3)]


def sets(shapes=SHAPES, seed=0, binary=False):
    random = np.random.default_rng(seed)
    rows = [(g, arm) for g, (t, c) in enumerate(shapes) for arm in [1] * t + [0] * c]
    data = pd.DataFrame(rows, columns=["g", "treated"]).assign(id=range(len(rows)))
    y = random.integers(0, 6, len(data)) + 2 * data.treated
    return data.assign(
        outcome=(y > 3).astype(int) if binary else y / 10,
        x=random.normal(size=len(data)),
        days=random.integers(1, 9, len(data)),
        died=random.choice(["yes", "No"], len(data), p=[0.7, 0.3]),
    )


def adopt(engine, data, **options):
    options = {"group": "g", "covariates": ["x"], "adjust": False} | options
    return ame_sql.from_groups(engine.put("data", data), db=engine.db, into="m", **options)


def deals(group):
    """Every way to choose a group's treated, as rows of 0 and 1."""
    n = len(group)
    chosen = itertools.combinations(range(n), group.treated.sum())
    return np.array([[i in each for i in range(n)] for each in chosen], dtype=float)


def outer_sum(parts):
    return np.array([sum(each) for each in itertools.product(*parts)])


@pytest.mark.slow
@pytest.mark.parametrize(("estimand", "binary"), [("ATT", False), ("ATE", True), ("ATC", False)])
def test_the_randomization_test_is_that_of_every_assignment(engine, estimand, binary):
    data = sets(binary=binary, seed=3)
    result, parts, size = adopt(engine, data, estimand=estimand), [], 0
    for _, group in data.groupby("g"):
        z, t = deals(group), group.treated.sum()
        weight = {"ATT": t, "ATC": len(group) - t, "ATE": len(group)}[estimand]
        parts.append(weight * (z / t - (1 - z) / (len(group) - t)) @ group.outcome.to_numpy())
        size += weight
    null, seen = outer_sum(parts) / size, effect(result, estimand).unadjusted
    for alternative, extreme in {
        "two-sided": abs(null) >= abs(seen) - 1e-9,
        "greater": null >= seen - 1e-9,
        "less": null <= seen + 1e-9,
    }.items():
        found = result.test(alternative=alternative)
        assert (found.statistic, found.p_value) == pytest.approx((seen, extreme.mean()))
    p = result.test().p_value
    assert abs(result.test(draws=40_000).p_value - p) < 4 * math.sqrt(p * (1 - p) / 40_000)
    assert result.test(method="normal").details["std_error"] == pytest.approx(null.std())


def test_results_are_the_same_on_each_engine_in_any_order_and_units(duck, postgres):
    data = sets([(1, 1)] * 80).assign(outcome=lambda d: d.outcome - 0.15 * d.treated)
    moved = data.sample(frac=1, random_state=1).assign(outcome=lambda d: d.outcome + 1e6)
    first, second = adopt(duck, data), adopt(postgres, moved)
    assert first.test().method == "monte_carlo"
    assert first.test().p_value == second.test().p_value != first.test(seed=1).p_value
    tenths = np.rint(100 * np.diff(data.outcome.to_numpy().reshape(-1, 2))).ravel()
    expected = stats.wilcoxon(tenths, method="asymptotic").pvalue
    assert [each.test("wilcoxon").p_value for each in (first, second)] == pytest.approx(
        [expected] * 2
    )
    pd.testing.assert_frame_equal(first.sensitivity().bounds, second.sensitivity().bounds)


def test_many_outcomes_get_the_normal_approximation(duck):
    found = adopt(duck, sets([(1, 1)] * 7_000)).test()
    assert (found.method, found.notes) == ("normal", [])
    assert "p < 1e-300" in str(found)


@pytest.mark.parametrize("alternative", ["greater", "less"])
def test_bounds_in_larger_groups_are_the_worst_of_every_hidden_trait(engine, alternative):
    data, sign = sets([*SHAPES, (3, 3), (1, 4)]), 1 if alternative == "greater" else -1
    aligned = (data.outcome - data.groupby("g").outcome.transform("mean")).round(9)
    data = data[aligned.abs().groupby(data.g).transform("max") > 0]
    data = data.assign(q=sign * aligned[data.index].rank())
    moments = []
    for _, group in data.groupby("g"):
        z, options = deals(group), []
        for trait in itertools.product([0, 1], repeat=len(group)):
            chances, sums = 2.5 ** (z @ trait), z @ group.q.to_numpy()
            mean = np.average(sums, weights=chances)
            options.append((round(mean, 9), np.average((sums - mean) ** 2, weights=chances)))
        moments.append([min(options), max(options)])
    mean, variance = np.sum(moments, axis=0).T
    found = adopt(engine, data).sensitivity(2.5, alternative=alternative)
    assert list(found.bounds.iloc[0, 1:]) == pytest.approx(
        stats.norm.sf(data.q @ data.treated, mean, np.sqrt(variance))
    )


@pytest.mark.parametrize("flipped", [False, True])
def test_binary_bounds_in_larger_groups_are_exact(engine, flipped):
    data = sets([*SHAPES, (3, 3)], seed=3, binary=True)
    hits = outer_sum(deals(group) @ group.outcome.to_numpy() for _, group in data.groupby("g"))
    beyond = hits >= data.outcome @ data.treated
    result = adopt(engine, data.assign(outcome=abs(flipped - data.outcome)))
    found = result.sensitivity([2])
    assert ("lowers" if flipped else "raises") in str(found)
    assert list(found.bounds.iloc[0, 1:]) == pytest.approx(
        [np.average(beyond, weights=odds**hits) for odds in (0.5, 2.0)]
    )


def test_the_critical_gamma_is_where_the_upper_bound_reaches_alpha(duck):
    for binary in (False, True):
        result = adopt(duck, sets([(60, 90), (1, 2)] * 3, binary=binary))
        found = result.sensitivity(alpha=0.01)
        assert f"{found.critical_gamma:.2f} times" in str(found)
        assert found.bounds.gamma.max() > found.critical_gamma
        assert result.sensitivity(found.critical_gamma).bounds.p_upper[0] == pytest.approx(0.01)


@settings(max_examples=40)
@given(st.integers(2, 600), st.floats(0, 1), st.floats(0, 1), st.floats(-2.5, 2.5))
def test_hypergeometric_moments_are_scipy_s(units, marked, treated, log_odds):
    n, a, m = units, 1 + int(marked * (units - 2)), 1 + int(treated * (units - 2))
    (mean,), (variance,) = Margins(*np.array([[n], [a], [m]])).moments(math.exp(log_odds))
    support = np.arange(min(a, m) + 1)
    chances = stats.nchypergeom_fisher(n, a, m, math.exp(log_odds)).pmf(support)
    assert mean == pytest.approx(chances @ support, abs=0.005)
    assert variance == pytest.approx(chances @ (support - mean) ** 2, rel=0.03)


@pytest.mark.slow
def test_tests_hold_their_level_under_a_true_null():
    """benchmarks/null_rates.py has every test."""
    for design, names in (("mixed", ["randomization"]), ("12 pairs", ["paired_t", "wilcoxon"])):
        rates = rejection_rates(design, 500, names)
        assert list(rates.index) == names
        assert rates.max() <= 0.05 + 3 * math.sqrt(0.05 * 0.95 / 500)


def test_models_of_uneven_groups_keep_the_match_s_weights(engine):
    data = sets(SHAPES * 12, binary=True)
    result = adopt(engine, data)
    linear, gee, found = result.regress(), result.regress("gee"), effect(result)
    assert linear.estimate[0] == pytest.approx(found.unadjusted)
    odds = [p / (1 - p) for p in (found.mean_control, found.mean_treated)]
    assert gee.estimate[0] == pytest.approx(math.log(odds[1] / odds[0]))
    # In a saturated model the two sandwiches differ by the link's slope and CR1's factor.
    factor = math.sqrt(48 / 47 * (len(data) - 1) / (len(data) - 2))
    slope = found.mean_control * (1 - found.mean_control)
    assert gee.std_error[1] * slope * factor == pytest.approx(linear.std_error[1])

    def score(beta):
        total = 0
        for _, group in data.groupby("g"):
            hits = deals(group.assign(treated=group.outcome)) @ group.treated.to_numpy()
            total += group.treated @ group.outcome - np.average(hits, weights=np.exp(beta * hits))
        return total

    assert score(result.regress("conditional_logit").estimate[0]) == pytest.approx(0, abs=1e-6)
    assert list(result.regress(covariates=["died", "x"]).term) == [
        *("treated", "died=yes", "x", "(intercept)")
    ]


@settings(max_examples=25)
@given(st.integers(0, 10_000))
def test_a_weight_in_survival_counts_as_copies_of_a_unit(seed):
    data = sets([(15, 15)], seed)
    weight = np.random.default_rng(seed).integers(1, 4, len(data))
    once = data.days, data.died == "yes", data.treated
    copied, unit = [np.repeat(each, weight) for each in once], np.repeat(data.id, weight)
    assert survival.marginal_cox(*once, weight, ties="breslow") == pytest.approx(
        survival.marginal_cox(*copied, cluster=unit, ties="breslow")
    )
    assert list(survival.kaplan_meier(*once, weight).survival) == pytest.approx(
        list(survival.kaplan_meier(*copied).survival)
    )


def test_overlapping_groups_are_refused_by_what_needs_them_apart(engine):
    data = sets([(2, 1)] * 30, binary=True)
    result = ame_sql.nearest(engine.put("d", data), db=engine.db, covariates=["x"], replace=True)
    for analysis in (result.test, result.sensitivity, lambda: result.regress("conditional_logit")):
        with pytest.raises(InputError, match=r"overlap\. Use effects or regress"):
            analysis()
    linear = result.regress()
    assert linear.attrs["cluster"] == "unit"
    assert linear.estimate[0] == pytest.approx(effect(result).unadjusted)
    found = result.survival(time="days", event="died")
    assert (list(found.models.model), list(found.log_rank.test)) == (["marginal"], ["robust"])


def test_bad_input_names_the_option_and_the_remedy(engine):
    data = sets(SHAPES * 3).assign(twice=lambda d: 2 * d.x, none=0, gaps=lambda d: d.days[1:])
    m = adopt(engine, data, keep=["twice", "none", "gaps", "days", "died"])
    for call, message in [
        (lambda: m.test("wilcoxon"), "needs pairs.*randomization"),
        (lambda: m.test("anova"), "kind must be one of"),
        (lambda: m.test(method="normal", draws=500), "draws applies only"),
        (lambda: m.test(continuity=True), "continuity applies only"),
        (lambda: m.test(alternatve="less"), "Did you mean 'alternative'"),
        (lambda: m.sensitivity(0.5), "gamma must be a number from 1"),
        (lambda: m.sensitivity([]), "gamma must be"),
        (lambda: m.sensitivity(zeros="pratt"), "zeros applies only"),
        (lambda: m.sensitivity(method="exact"), "only in pairs"),
        (lambda: m.regress("conditional_logit"), "needs a binary outcome"),
        (lambda: m.regress(covariates=["x", "twice"]), "'twice' is constant or follows"),
        (lambda: m.regress(covariates=["gaps"]), "'gaps' is missing for 1 matched"),
        (lambda: m.regress(covariates=["outcome"]), "in the model already"),
        (lambda: m.regress("gee", correlation="exchangeable"), "needs equal weights"),
        (lambda: m.survival(time="x", event="died"), "time: 'x' is missing, infinite or neg"),
        (lambda: m.survival(time="died", event="died"), "time: 'died' is not a number"),
        (lambda: m.survival(time="days", event="days"), "event: 'days' holds"),
        (lambda: m.survival(time="days", event="none"), "no finite hazard ratio"),
        (lambda: m.survival(time="dayz", event="died"), "Did you mean 'days'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.slow
def test_outcomes_that_say_nothing_or_everything(duck):
    data = sets([(1, 1)] * 8)
    same = adopt(duck, data.assign(outcome=data.g))
    assert [same.test(kind).p_value for kind in ("randomization", "wilcoxon")] == [1, 1]
    assert same.sensitivity().critical_gamma is None
    with pytest.raises(InputError, match="differences vary"):
        same.test("paired_t")
    perfect = adopt(duck, data.assign(outcome=data.treated))
    assert perfect.test("mcnemar").p_value == pytest.approx(2 / 2**8)
    for model in ("conditional_logit", "gee"):
        with pytest.raises(InputError, match="did not converge"):
            perfect.regress(model)
    with pytest.raises(InputError, match="no outcome"):
        adopt(duck, data, outcome=None).test()


def test_a_test_says_when_the_correction_disagrees_with_it(duck):
    data = sets([(1, 1)] * 60).assign(x=lambda d: d.x + d.treated)
    result = adopt(duck, data.assign(outcome=data.outcome + 5 * data.x), adjust=True)
    assert "trust effects over this" in str(result.test(adjust=False))
    assert "trust effects over this" in str(result.sensitivity(adjust=False))
    assert "outcomes as they are" in result.regress().attrs["notes"][0]
    assert "does not adjust for 'x'" in result.regress(covariates=["days"]).attrs["notes"][0]
    assert result.regress(covariates=["X"]).attrs["notes"] == []
    smd = result.balance().smd_matched[0]
    assert f"still differ on 'x' by {smd:.2f} standard" in str(result.survival("days", "died"))


def test_a_correction_of_most_of_a_standard_error_is_noted(duck):
    data = sets([(1, 1)] * 60).assign(x=lambda d: d.x + d.treated)
    row = effect(adopt(duck, data, adjust=True))
    gap = data.x[data.treated == 1].mean() - data.x[data.treated == 0].mean()
    for shift, is_noted in ((0.8, True), (0.2, False)):
        slope = (shift * row.std_error - (row.unadjusted - row.estimate)) / gap
        result = adopt(duck, data.assign(outcome=data.outcome + slope * data.x), adjust=True)
        assert ("trust effects" in str(result.test("paired_t", adjust=False))) == is_noted


def test_one_group_does_not_make_a_hazard_ratio_certain(engine):
    data = sets([(4, 4)]).assign(days=[3, 5, 8, 6, 1, 2, 4, 7], died=1)
    fit = adopt(engine, data).survival("days", "died").models.iloc[0]
    by_unit = survival.marginal_cox(data.days, data.died, data.treated)
    assert fit.std_error == pytest.approx(by_unit.std_error)
    assert fit.p_value > 0.05


def test_a_seed_that_no_draw_needs_is_said_to_have_no_effect(engine):
    m = adopt(engine, sets())
    seeded = m.test(seed=1)
    assert (seeded.method, seeded.p_value) == ("exact", m.test().p_value)
    assert "seed had no effect" in str(seeded)
    drawn = m.test(seed=1, method="monte_carlo")
    assert (drawn.details["seed"], drawn.notes) == (1, [])
    with pytest.raises(InputError, match="seed applies only to the Monte Carlo test"):
        m.test(seed=1, method="normal")


@pytest.mark.parametrize("covariates", [["plan", "x", "flag"], ["days"]], ids=["matched", "kept"])
def test_a_model_has_a_term_for_null_where_null_is_a_level(engine, covariates):
    data = sets([(1, 1)] * 40)
    data = data.assign(
        plan=[["a", "b", None][at % 3] for at in data.id],
        x=data.x.mask(data.id % 7 == 0),
        flag=np.where(data.id % 5, 1, np.nan),
    )
    m = adopt(engine, data, covariates=covariates, keep=["plan", "x", "flag"], missing="level")
    terms = {
        "treated": data.treated,
        "plan=b": data.plan == "b",
        "plan=(missing)": data.plan.isna(),
        "x": data.x.fillna(0),
        "x=(missing)": data.x.isna(),
        "flag=(missing)": data.flag.isna(),
        "(intercept)": 1,
    }
    expected = np.linalg.lstsq(pd.DataFrame(terms).astype(float), data.outcome)[0]
    table = m.regress(covariates=["plan", "x", "flag"])
    assert list(table.term) == list(terms)
    assert list(table.estimate) == pytest.approx(expected)


@pytest.mark.slow
def test_the_commands_print_what_the_methods_give(engine):
    m = adopt(engine, sets([(1, 1)] * 300))

    def shown(*arguments):
        return printed(*arguments, "m", "--db", engine.db)

    bounds = pd.DataFrame(shown("sensitivity", "--gamma", "1,2")["bounds"])
    assert bounds.to_numpy() == pytest.approx(m.sensitivity([1, 2]).bounds.to_numpy(), abs=0)
    found = shown("survival", "--time", "days", "--event", "died")
    assert found["hazard_ratio"] == pytest.approx(m.survival("days", "died").hazard_ratio)
    assert shown("test", "--kind", "paired_t")["statistic"] == pytest.approx(
        m.test("paired_t").statistic
    )
    assert shown("regress", "--covariates", "x")["coefficients"][1]["term"] == "x"
    assert shown("balance", "--columns", "days")["balance"][0]["covariate"] == "days"
    assert shown("sample-sizes")["sample_sizes"][0]["matched"] == 300
