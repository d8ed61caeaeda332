"""A stratified match keeps its strata: when loaded, in its query, and in its report."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ame_sql
from tests.support import effect
from tests.test_audit_sql import assert_repeats, rows_of


def campaign(n=3_000, stores=8):
    """Treatment follows a store, a bent measure, categories of each type, and products of them."""
    random = np.random.default_rng(0)
    store, (a, b) = random.integers(0, stores, n), random.random((2, n)) < 0.5
    r1, k0 = random.lognormal(3, 1, n).round(2), random.integers(0, 9, n)
    dose = random.choice([0.1, 0.25, 3.0, np.nan], n)
    day = random.integers(0, 3, n)
    pull = random.normal(size=stores)[store] + 2 * (a ^ b) + np.log(r1) * (0.3 + a) / 2
    pull += np.nan_to_num(dose, nan=-2) / 3 + b * k0 / 4 + day / 2
    columns = {"store": [f"s'{each}" for each in store], "a": a, "b": b * 1, "r1": r1, "k0": k0}
    return pd.DataFrame(columns).assign(
        dose=dose,
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
        id=range(n),
        treated=(random.random(n) < expit(pull - pull.mean() - 0.5)) * 1,
        outcome=3 * pull + random.normal(size=n),
    )


def match(engine, data, **options):
    covariates = ["store", "a", "b", "r1", "k0", "dose", "day"]
    options = {"covariates": covariates, "stratify": True, "bins": {"r1": 3}} | options
    return ame_sql.flame(engine.put("people", data), db=engine.db, into="m", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "options"),
    [((3_000, 8), {"missing": "level"}), ((9_000, 2_000), {"missing": "keep", "holdout": 0.4})],
)
def test_the_query_repeats_the_strata(engine, size, options):
    data = campaign(*size)
    fresh = match(engine, data, **options)
    loaded = ame_sql.load("m", db=engine.db)
    assert "store" in str(fresh).split("strata of a propensity score on")[1].split("stratify")[0]
    assert str(loaded) == str(fresh)
    assert loaded.sql() == fresh.sql()
    assert_repeats(engine, loaded)

    # New units that are alike on every covariate and bin are grouped by the score of their measure.
    new = pd.concat([data.head(1)] * 40).assign(store="new", dose=0.1, id=range(-40, 0))
    new = new.assign(treated=[0, 1] * 20, r1=[60.0] * 20 + [1e9] * 20)
    engine.put("later", pd.concat([data, new]))
    found = rows_of(engine, loaded.sql("later")).merge(new, left_on="unit_id", right_on="id")
    found = found[found.status != "holdout"]
    assert set(found.iteration) == {1}
    assert found.group_id.nunique() == len(found.groupby(["r1", "group_id"])) == 2


@pytest.mark.slow
@pytest.mark.spark
def test_the_query_repeats_a_score_on_a_weekday_and_a_ratio(engine):
    random, n = np.random.default_rng(1), 6_000
    limit, used = random.lognormal(8, 1, n).round(), random.random(n)
    day = pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(730, size=n), "D")
    pull = 2.0 * (day.day_of_week >= 5) + 2.0 * (used > 0.7)
    data = pd.DataFrame({"id": range(n), "day": day, "cap": limit, "owed": (limit * used).round(2)})
    data["treated"] = (random.random(n) < expit(pull - 2)) * 1
    data["outcome"] = pull + random.normal(size=n)
    ame_sql.flame(engine.put("people", data), db=engine.db, into="m", covariates="all")
    loaded = ame_sql.load("m", db=engine.db)
    assert abs(effect(loaded).estimate) < 3 * effect(loaded).std_error
    stored = engine.sql("SELECT design FROM m_run")[0][0]
    assert '"is_cycle": true' in stored
    assert '"numerator_origin"' in stored
    if engine.name != "spark":  # which has no `sql`
        assert_repeats(engine, loaded)


def test_the_report_shows_the_strata(duck, tmp_path):
    page = match(duck, campaign()).report(tmp_path / "report.html").read_text()
    assert "strata of a propensity score on" in page
    assert "propensity stratum" in page


def test_the_love_plot_shows_what_the_verdict_is_on(tmp_path):
    random = np.random.default_rng(0)
    a, treated = random.integers(0, 2, 1_000), np.arange(1_000) % 2
    b = a ^ (random.random(1_000) < 0.3 + 0.4 * treated)
    data = pd.DataFrame({"a": a, "b": b, "treated": treated, "pair": np.arange(1_000) // 2})
    data["outcome"] = 3 * (a ^ b) + random.normal(size=1_000)
    data["x"] = np.where(data.pair < 450, treated + random.normal(size=1_000), 99)
    data["pair"] = data.pair.where(data.pair < 450)
    result = ame_sql.from_groups(data, group="pair", covariates=["a", "b", "x"])
    (axes,) = result.plot("balance").axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    after = dict(zip(names, axes.lines[1].get_xdata(), strict=True))
    row = result.balance().set_index("covariate").loc["x"]
    assert after["x"] == pytest.approx(row.smd_matched)
    assert row.smd_matched > 10 * row.smd_after
    (product,) = (name for name in names if name.startswith("a x b"))
    assert after[product] > 0.2
    assert f"<th>{product}</th>" in result.report(tmp_path / "report.html").read_text()


def test_a_withheld_estimate_is_reported_and_not_analysed(duck, tmp_path):
    random = np.random.default_rng(0)
    x = np.sort(random.normal(size=400))
    data = pd.DataFrame({"x": x, "treated": np.arange(400) // 200, "pair": np.arange(400) % 200})
    data = data.assign(outcome=x + random.normal(size=400), days=1.0, died=1, id=range(400))
    ame_sql.from_groups(
        duck.put("data", data), group="pair", covariates=["x"], db=duck.db, into="m"
    )
    result = ame_sql.load("m", db=duck.db)
    for page in (result.report(tmp_path / "report.html").read_text(), result._repr_html_()):
        assert "all but decides who is treated" in page
    for ask in (
        result.test,
        result.sensitivity,
        result.regress,
        result.policy,
        lambda: result.cate(1),
        lambda: result.survival("days", "died"),
        lambda: result.effects(by="iteration"),
        lambda: result.plot("cate_density"),
    ):
        with pytest.raises(ame_sql.InputError, match="arms do not overlap"):
            ask()
