"""Propensity scores, greedy and optimal matching, and groups made elsewhere."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

import ame_sql
from ame_sql.models import features
from tests.support import assert_same, effect, main_groups, match, pairs_of, read, study

SYNTH, ROLES = study("synth")
LALONDE, LALONDE_ROLES = study("lalonde")
LINEAR = {"propensity_model": "linear"}


def logits(result):
    scores = result.units().score
    return np.log(scores / (1 - scores))


def unpenalised(x, treated):
    x = (x - x.mean()) / x.std()
    model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(x, treated)
    return model.decision_function(x)


def test_a_table_larger_than_the_sample_gets_the_whole_table_s_fit(engine, monkeypatch):
    monkeypatch.setattr(features, "_SAMPLE_PER_ARM", 500)
    random = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "age": random.normal(40, 10, 20_000),
            "spend": pd.Series(random.lognormal(size=20_000)).mask(random.random(20_000) < 0.1),
            "joined": pd.Timestamp("2020")
            + pd.to_timedelta(random.integers(999, size=20_000), "D"),
            "shop": random.choice(list("abcdef"), 20_000, p=[0.5, 0.3, 0.194, 0.002, 0.002, 0.002]),
        }
    )
    treated = random.random(20_000) < 1 / (1 + np.exp(3 - data.age / 20 - (data.shop > "c")))
    units = data.assign(id=data.index, treated=treated)
    result = match(engine, units, "nearest", outcome=None, **LINEAR)
    x = data.assign(
        gap=data.spend.isna(), spend=data.spend.fillna(0), joined=data.joined.astype("int64")
    )
    x = pd.get_dummies(x, drop_first=True).astype(float)
    np.testing.assert_allclose(logits(result), unpenalised(x, treated), atol=2e-6)
    fitted = result.propensity().set_index("term").coefficient
    x = x.assign(joined=x.joined / 1e6).rename(columns=lambda name: name.replace("_", "="))
    rebuilt = fitted["(intercept)"] + x.rename(columns={"gap": "spend=(missing)"}) @ fitted[1:]
    np.testing.assert_allclose(rebuilt, logits(result), atol=1e-9)


def test_collinear_and_constant_covariates_change_no_score(engine):
    data = SYNTH.assign(total=SYNTH.x1 + 2 * SYNTH.x2, copy=SYNTH.g, one=1.5)
    covariates = [*ROLES["covariates"], "total", "copy", "one"]
    result = match(engine, data, "nearest", **ROLES | LINEAR | {"covariates": covariates})
    np.testing.assert_allclose(logits(result), read("synth_scores.csv").logit, atol=1e-7)
    assert "collinear: 'total', 'copy=b', 'copy=c'" in " ".join(str(result).split())


def test_separation_is_named_and_gives_finite_scores(engine):
    rare = SYNTH.assign(g=SYNTH.g.mask((SYNTH.treat == 0) & (SYNTH.id < 30), "z"))
    result = match(engine, rare, "nearest", **ROLES | LINEAR)
    assert "(separation)" in str(result)
    assert logits(result).abs().max() < 8
    assert effect(result).matched_share > 0.8
    result.close()
    apart = match(engine, SYNTH.assign(x5=SYNTH.x5 + 5 * SYNTH.treat), "nearest", **ROLES | LINEAR)
    assert "(separation)" in str(apart)
    assert "No units matched" in str(apart)
    assert "No overlap on 'x5'" in str(apart)


def test_the_default_score_s_coefficients_are_in_the_covariates_own_units(engine):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"age": random.normal(40, 10, 4000), "g": random.choice(list("abc"), 4000)})
    truth = (data.age - 40) / 20 + (data.g == "c") - 1
    data = data.assign(id=data.index, treated=random.logistic(size=4000) < truth)
    result = match(engine, data, "nearest", outcome=None)
    fitted = result.propensity().set_index("term")
    assert abs(fitted.coefficient["g=c"] - 1) < 3 * fitted.std_error["g=c"] < 0.3

    def column(term):
        if term.startswith("g="):
            return data.g == term[2:]
        return data.age.clip(*map(float, term[8:-1].split(","))) if "[" in term else data[term]

    x = pd.DataFrame({term: column(term) for term in fitted.index[1:]}, dtype=float)
    rebuilt = fitted.coefficient["(mean log odds)"] + (x - x.mean()) @ fitted.coefficient[1:]
    np.testing.assert_allclose(rebuilt, logits(result), atol=1e-4)  # knots are shown to 6 digits


def test_the_default_score_follows_a_bend_and_a_product():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.integers(2, size=(4000, 2)), columns=["a", "b"])
    data["x"] = random.normal(size=4000)
    truth = data.x.abs() + 1.5 * (data.a ^ data.b) - 2.5
    data["treated"] = random.logistic(size=4000) < truth
    default, linear = (
        ame_sql.nearest(data, covariates="all", outcome=None, **model) for model in ({}, LINEAR)
    )
    assert (logits(default) - truth).std() < 0.25 < 0.9 < (logits(linear) - truth).std()
    assert default.propensity().term.str.contains("a.* x b").any()


def test_a_classifier_scores_every_unit_in_batches(engine, monkeypatch):
    monkeypatch.setattr("ame_sql.data.sample._BATCH_CELLS", 1500)
    model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
    result = match(
        engine,
        SYNTH.assign(id=SYNTH.id.map("u{:03}".format)),
        "nearest",
        propensity_model=model,
        **ROLES,
    )
    np.testing.assert_allclose(logits(result), read("synth_scores.csv").logit, atol=1e-6)


def test_a_classifier_s_sample_does_not_shift_its_odds(monkeypatch):
    monkeypatch.setattr(features, "_SAMPLE_PER_ARM", 1000)
    data = ame_sql.simulate(20_000, covariates=3).assign(
        treated=lambda d: d.treated * (d.id % 4 == 0)
    )
    result = ame_sql.nearest(data, covariates="all", propensity_model=LogisticRegression())
    assert result.units().score.mean() == pytest.approx(data.treated.mean(), rel=0.05)


def test_the_user_s_score_is_used_as_given(engine):
    data = SYNTH.assign(own=read("synth_scores.csv").logit).drop(columns="yb")
    result = match(engine, data, "nearest", score="own", **ROLES | {"covariates": "all"})
    assert list(result.units().score) == list(data.own)
    assert "own" not in set(result.balance().covariate)
    assert main_groups(result) == main_groups(ame_sql.nearest(SYNTH, **ROLES | LINEAR))


@pytest.mark.slow
@settings(max_examples=15)
@given(
    seed=st.integers(0, 10**6),
    ratio=st.integers(1, 4),
    options=st.fixed_dictionaries(
        {
            "caliper": st.sampled_from([None, 0.3]),
            "estimand": st.sampled_from(["ATT", "ATC", "ATE"]),
        },
        optional={
            "exact": st.just(["g"]),
            "calipers": st.just({"age": 3}),
            "max_distance": st.just(1),
        },
    ),
)
def test_with_replacement_each_unit_gets_its_nearest(engine, seed, ratio, options):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"s": random.integers(12, size=40) / 2, "age": random.integers(9, size=40)})
    data = data.assign(
        id=data.index, g=random.choice(["a", "b", None], 40), treated=data.index % 3 == 0
    )
    with ame_sql.nearest(
        data,
        db=engine.db,
        covariates=["age"],
        outcome=None,
        score="s",
        replace=True,
        ties="one",
        ratio=ratio,
        **options,
    ) as result:
        members = result.members()
    reach = min((options["caliper"] or np.inf) * data.s.std(), options.get("max_distance", np.inf))
    centres = members[members.distance.isna()].set_index("unit_id").group_id
    for unit in data.itertuples():
        others = data[data.treated != unit.treated]
        if "exact" in options:
            others = others[others.g == unit.g]
        if "calipers" in options:
            others = others[(others.age - unit.age).abs() <= 3]
        nearest = sorted(gap for gap in (others.s - unit.s).abs() if gap <= reach)[:ratio]
        if options["estimand"] == ("ATC" if unit.treated else "ATT"):
            nearest = []
        found = members[members.group_id == centres.get(unit.id)].dropna()
        assert sorted(found.distance) == nearest
        assert set(found.unit_id) <= set(others.id)


def test_tied_controls_share_the_load_under_replacement(engine):
    data = ame_sql.simulate(3000, covariates=2)
    assert match(engine, data, "nearest", replace=True, ties="one").units().n_groups.max() < 20


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nearest", "optimal"])
def test_every_constraint_holds_at_once(engine, method):
    options = {
        "distance": "mahalanobis",
        "exact": ["race", "married"],
        "ratio": 4,
        "calipers": {"age": 2},
    }
    result = match(engine, LALONDE, method, caliper=0.5, **options, **LALONDE_ROLES)
    assert result.groups().n_control.max() == 4
    assert pairs_of(result).eval("unit_id_t").map(LALONDE.set_index("id").race).nunique() == 3
    assert set(json.loads(result.groups().covariates[0])) == {"race", "married"}


def test_a_caliper_on_a_date_is_in_days_and_null_never_meets_it(engine):
    days = pd.to_datetime(["2024-01-01", "2024-01-08", "2024-01-09", None, None])
    data = pd.DataFrame(
        {"id": range(5), "day": days, "s": [0, 5, 1, 0, 0], "treated": [1, 0, 0, 1, 0]}
    )
    options = {"covariates": ["s"], "score": "s", "outcome": None, "caliper": None, "db": engine.db}
    assert main_groups(ame_sql.nearest(data, calipers={"day": 7}, **options)) == {frozenset([0, 1])}


def test_optimal_matching_leaves_out_only_the_unit_with_no_eligible_control(engine):
    scores = [1.0, 2.0, 9.0, 1.9, 2.9, 20.0]
    data = pd.DataFrame({"id": range(6), "s": scores, "x": range(6), "treated": [1, 1, 1, 0, 0, 0]})
    result = match(engine, data, "optimal", score="s", outcome=None, caliper=None, max_distance=1)
    assert main_groups(result) == {frozenset([0, 3]), frozenset([1, 4])}


def test_too_few_controls_are_dealt_out_in_rounds(engine):
    result = match(engine, LALONDE, "nearest", ratio=3, caliper=None, **LALONDE_ROLES)
    assert result.groups().n_control.value_counts().to_dict() == {2: 126, 3: 59}
    assert "needs 555 controls; 429 are available" in str(result)


def test_a_caliper_s_estimate_says_whom_it_describes(engine):
    result = match(engine, LALONDE, "nearest", order="largest", **LALONDE_ROLES | LINEAR)
    assert "It describes the 117 matched treated units: 63.2%" in str(result)
    assert len(result.units().query("treated and status == 'unmatched'")) == 68
    assert list(result.effects().estimand) == ["ATT"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("nearest", {"order": "random"}),
        ("nearest", {"order": "closest", "ratio": 2, "distance": "probability"}),
        ("nearest", {"replace": True, "estimand": "ATE", "exact": ["race"]}),
        ("nearest", {"distance": "mahalanobis", "replace": True}),
        ("optimal", {"trim": True}),
        ("optimal", {"full": True, "distance": "mahalanobis"}),
    ],
)
def test_tied_scores_give_one_result_in_any_row_order(engine, method, options):
    data = LALONDE.assign(id=LALONDE.id.map("p{}".format) if "order" in options else LALONDE.id)
    result = match(engine, data.sort_values("re78"), method, **options, **LALONDE_ROLES)
    assert_same(result, getattr(ame_sql, method)(data, **options, **LALONDE_ROLES))


def test_mahalanobis_takes_k_less_one_dummies_of_each_category(engine):
    data = SYNTH.assign(h=np.array(list("pqrs"))[SYNTH.id % 4])
    covariates = ["x1", "x4", "g", "h"]
    options = {"distance": "mahalanobis", "caliper": None, "replace": True}
    result = match(engine, data, "nearest", **ROLES | options | {"covariates": covariates})
    x = pd.get_dummies(data[covariates], drop_first=True).astype(float)
    control, treated = (x[data.treat == arm] for arm in (0, 1))
    pooled = (control.cov() * (len(control) - 1) + treated.cov() * (len(treated) - 1)) / 598
    nearest = cdist(treated, control, "mahalanobis", VI=np.linalg.inv(pooled)).min(axis=1)
    np.testing.assert_allclose(
        pairs_of(result).sort_values("unit_id_t").distance, nearest, atol=1e-8
    )


def test_the_atc_is_the_att_with_the_arms_swapped(engine):
    result = match(engine, SYNTH, "nearest", estimand="ATC", **ROLES)
    swapped = ame_sql.nearest(SYNTH, treated_value=0, **ROLES)
    assert main_groups(result) == main_groups(swapped)
    assert effect(result, "ATC").estimate == pytest.approx(-effect(swapped).estimate)
    assert effect(result, "ATC").std_error == pytest.approx(effect(swapped).std_error)


def test_a_stored_distance_match_goes_back_to_its_source(engine):
    match(engine, SYNTH, "nearest", exact=["g"], calipers={"yb": 1}, into="pairs", **ROLES)
    result = ame_sql.load("pairs", db=engine.db)
    assert len(result.matched_data()) == 2 * effect(result).n_treated
    parts = result.effects(by="g")
    assert parts.estimate @ parts.n_treated / parts.n_treated.sum() == pytest.approx(
        effect(result).estimate
    )


def with_pairs(data, pairs):
    labels = pd.concat([pairs.set_index(arm).pair for arm in ("treated_id", "control_id")])
    return data.assign(pair=data.id.map(labels))


def test_given_pairs_give_the_paired_t_test(engine):
    pairs = read("synth_fixed_pairs.csv")
    result = match(
        engine, with_pairs(SYNTH, pairs), "from_groups", group="pair", adjust=False, **ROLES
    )
    y = SYNTH.set_index("id").y
    test, row = stats.ttest_rel(y[pairs.treated_id], y[pairs.control_id]), effect(result)
    assert (row.estimate / row.std_error, row.p_value) == pytest.approx(
        (test.statistic, test.pvalue)
    )
    assert {json.loads(shared)["pair"] for shared in result.groups().covariates} == set(pairs.pair)


def test_a_given_set_with_one_arm_is_left_out(engine):
    data = SYNTH.assign(set=SYNTH.g.mask(SYNTH.id <= 2, 'a "lone" set').mask(SYNTH.id > 500))
    result = match(engine, data, "from_groups", group="set", **ROLES)
    assert list(result.units().status == "matched") == list(SYNTH.id.between(3, 500))
    assert "1 set(s) lack an arm" in str(result)


def test_overlapping_members_give_the_match_that_made_them(engine):
    made = ame_sql.nearest(SYNTH, replace=True, ratio=2, **ROLES)
    members = made.members()[["group_id", "unit_id"]].set_axis(["set", "id"], axis=1)
    result = match(engine, SYNTH, "from_groups", members=engine.put("sets", members), **ROLES)
    np.testing.assert_allclose(result.units().weight, made.units().weight)
    assert list(result.effects().estimand) == ["ATT"]
    assert effect(result).estimate == pytest.approx(effect(made).estimate)
    with pytest.raises(ame_sql.InputError, match=r"control unit .* is in several sets"):
        ame_sql.from_groups("data", db=engine.db, members="sets", estimand="ATC", **ROLES)
    with pytest.raises(ame_sql.InputError, match="no unit has the id '9999'"):
        ame_sql.from_groups(
            "data", db=engine.db, members=members.replace({"id": {3: 9999}}), **ROLES
        )


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("nearest", {"estimand": "ATE"}, "replace=True, or optimal with full=True"),
        ("nearest", {"calipers": {"g": 1}}, "'g' is read as categories"),
        ("nearest", {"calipers": {"x9": 1}}, "calipers: there is no column 'x9'"),
        ("nearest", {"score": "g"}, "'g' is not a number"),
        ("nearest", {"score": "gappy"}, "'gappy' is NULL, NaN or infinite in 1 row"),
        ("nearest", {"missing": "impute"}, "does not impute"),
        ("nearest", {"propensity_model": "forest"}, "classifier with predict_proba"),
        ("optimal", {"full": True, "ratio": 2}, "Leave out ratio"),
        ("optimal", {"replace": True}, "no option 'replace'"),
        ("from_groups", {}, "with group or a table with members"),
    ],
)
def test_an_option_is_applied_or_refused(method, options, message):
    data = SYNTH.assign(gappy=SYNTH.x1.mask(SYNTH.id == 4))
    with pytest.raises(ame_sql.InputError, match=message):
        getattr(ame_sql, method)(data, **ROLES, **options)


@pytest.mark.slow
def test_a_number_covariate_gives_subgroups_of_its_values(engine):
    result = match(engine, LALONDE, "optimal", full=True, **LALONDE_ROLES)
    assert list(result.effects(by="married").query("estimand == 'ATT'").married) == [0, 1]


def test_categories_that_look_like_numbers_get_dummies():
    data = SYNTH.assign(zip=pd.Categorical(SYNTH.id % 3 * 100), store=SYNTH.id % 120)
    result = ame_sql.nearest(
        data, **ROLES | LINEAR | {"covariates": ["x1", "zip"]}, exact=["store"]
    )
    assert list(result.propensity().term) == ["(intercept)", "x1", "zip=100", "zip=200"]


def test_a_caliper_column_without_values_lets_no_unit_through():
    with pytest.raises(ame_sql.InputError, match="'k' has no values"):
        ame_sql.nearest(SYNTH.assign(k=np.nan), calipers={"k": 1}, **ROLES)
    data = SYNTH.assign(k=np.where(SYNTH.id > 300, 1, np.nan))
    assert ame_sql.nearest(data, calipers={"k": 1}, **ROLES).members().unit_id.min() > 300


def test_a_blank_label_is_no_set(engine):
    data = SYNTH.assign(set=SYNTH.g.mask(SYNTH.id > 100, " "))
    assert match(engine, data, "from_groups", group="set", **ROLES).members().unit_id.max() == 100
