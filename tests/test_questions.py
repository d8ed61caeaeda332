"""Many outcomes, ratios and segments from one match."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from ame_sql import InputError
from tests.support import match, printed

COVARIATES = ["a", "b", "c", "size"]
FIGURES = ["estimate", "std_error", "ci_low", "unadjusted", "lift", "lift_low", "raw_difference"]


def shop(rows=3_000, seed=0):
    """The effect on spend is 2 in the north and 6 in the south, where spend is 20 higher anyway."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame({name: random.integers(3, size=rows) for name in "abc"})
    data = data.assign(id=data.index, size=random.normal(size=rows))
    data["region"] = random.choice(["north", "south"], rows)
    data["treated"] = random.random(rows) < 1 / (
        1 + np.exp(1.5 - 0.5 * data.a - 0.4 * data["size"])
    )
    south = data.region == "south"
    mean = 30 + 3 * data.a + 2 * data["size"] + 20 * south + data.treated * (2 + 4 * south)
    data["outcome"] = mean + random.normal(size=rows)
    data["orders"] = 1 + random.poisson(1 + data.a + data.treated)
    data["churned"] = np.where(random.random(rows) < 0.3 - 0.1 * data.treated, "yes", "no")
    return data


DATA = shop()


def att(table):
    return table[table.estimand == "ATT"].reset_index(drop=True)


@pytest.mark.slow
@pytest.mark.spark
def test_each_outcome_gets_the_row_that_a_match_on_it_would(engine):
    options = {"covariates": COVARIATES, "bins": {"size": 3}, "method": "exact"}
    result = match(engine, DATA, **options)
    found = att(result.effects(outcomes=["outcome", "orders", "churned"]))
    assert list(found.outcome) == ["outcome", "orders", "churned"]
    del options["method"]
    for row in found.itertuples():
        alone = att(ame_sql.exact(DATA, outcome=row.outcome, **options).effects()).iloc[0]
        assert list(found.loc[row.Index, FIGURES]) == pytest.approx(list(alone[FIGURES]), rel=1e-7)
    arms = DATA.groupby("treated").orders.mean()
    assert found.raw_difference[1] == pytest.approx(arms[True] - arms[False])
    assert list(found.lift) == pytest.approx(list(found.estimate / found.mean_control))
    assert list(found.total) == pytest.approx(list(found.estimate * found.n_treated))
    assert set(found.run_id) == {result.run().run_id[0]}
    assert found.risk_ratio.notna().tolist() == [False, False, True]


def test_p_values_are_adjusted_by_holm_s_rule():
    from statsmodels.stats.multitest import multipletests

    noise = {f"n{at}": np.random.default_rng(at).normal(size=len(DATA)) for at in range(4)}
    result = ame_sql.exact(DATA.assign(**noise), covariates=["a"])
    found = att(result.effects(outcomes=[*noise, "churned"]))
    assert list(found.p_adjusted) == pytest.approx(multipletests(found.p_value, method="holm")[1])


def test_a_ratio_has_the_delta_method_s_interval(engine):
    result = match(engine, DATA, "exact", covariates=["a"], adjust=False)
    found = att(result.effects(ratios={"basket": ("outcome", "orders")}, by="region"))
    for row in found.itertuples():
        own = DATA[DATA.region == row.region]
        sizes, ratios, variance = own[own.treated].groupby("a").size(), [], 0
        for _, arm in own.groupby("treated"):
            cells = arm.groupby("a")
            bottom = sizes @ cells.orders.mean()
            ratios.append(sizes @ cells.outcome.mean() / bottom)
            left = (arm.outcome - ratios[-1] * arm.orders).groupby(arm.a)
            variance += sizes**2 @ (left.var() / left.size()) / bottom**2
        assert row.estimate == pytest.approx(ratios[1] - ratios[0])
        assert row.std_error == pytest.approx(variance**0.5)
    assert len(found) == 2
    assert found.total.isna().all()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"replace": True}, {"method": "flame"}])
def test_a_segment_keeps_its_treated_units_and_its_level_is_no_effect(engine, options):
    result = match(engine, DATA, **{"method": "nearest", "covariates": COVARIATES} | options)
    found = att(result.effects(by="region"))
    assert found.n_treated.sum() == att(result.effects()).n_treated[0]
    assert list(found.estimate) == pytest.approx([2, 6], abs=0.3)
    assert (abs(found.estimate - [2, 6]) < 3 * found.std_error).all()
    assert found.p_heterogeneity[0] < 1e-6


def test_segments_cross_and_null_comes_last(engine):
    data = DATA.assign(region=DATA.region.mask(DATA.id % 5 == 0))
    found = att(match(engine, data, "exact", covariates=["a", "b"]).effects(by=["region", "b"]))
    assert list(found.b) == [0, 1, 2] * 3
    assert list(found.region.fillna("?")) == [*["north"] * 3, *["south"] * 3, *"???"]


@pytest.mark.slow
def test_later_outcomes_come_from_another_table(engine):
    result = match(engine, DATA, "exact", covariates=["a", "b"], into="m")
    later = DATA[DATA.id % 4 > 0][["id", "orders"]].rename(columns={"orders": "visits"})
    asked = {"outcomes": "visits", "source": engine.put("later", later)}
    with pytest.raises(InputError, match=r"'visits' is NULL.* missing_outcome"):
        result.effects(**asked)
    whole = DATA.merge(later, how="left")
    for rule in ("drop", "zero"):
        alone = ame_sql.exact(whole, covariates=["a", "b"], outcome="visits", missing_outcome=rule)
        found = result.effects(**asked, missing_outcome=rule, into="answers")
        pd.testing.assert_frame_equal(found[FIGURES], alone.effects()[FIGURES], rtol=1e-7)
    stored = engine.sql("SELECT estimate FROM answers WHERE estimand = 'ATT'")
    assert stored == [(pytest.approx(found.estimate[0]),)]
    with pytest.raises(InputError, match=r"later exists.* left alone"):
        result.effects(**asked, missing_outcome="zero", into="later")
    with pytest.raises(InputError, match="unique"):
        result.effects(outcomes="visits", source=pd.concat([later, later]))
    as_text = result.effects(
        outcomes="visits", source=later.astype({"id": str}), missing_outcome="zero"
    )
    assert as_text.estimate[0] == pytest.approx(found.estimate[0])


def test_the_command_asks_the_same_questions(duck):
    result = match(duck, DATA, "exact", covariates=["a"], into="m")
    flags = ["--outcomes", "orders", "--ratios", "basket=outcome/orders", "--by", "region"]
    rows = printed("effects", "m", "--db", duck.db, *flags)["effects"]
    found = result.effects("region", outcomes="orders", ratios={"basket": ("outcome", "orders")})
    assert [row["estimate"] for row in rows] == pytest.approx(list(found.estimate))


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"outcomes": "region"}, "'region' holds .*'north'.* yes/no"),
        ({"outcomes": "treated"}, "is the treatment"),
        ({"outcomes": "ordrs"}, "Did you mean 'orders'"),
        ({"ratios": {"r": "outcome"}}, "numerator and denominator"),
        ({"outcomes": "orders", "ratios": {"orders": ("outcome", "orders")}}, "no outcome has"),
    ],
)
def test_a_bad_question_names_its_remedy(asked, message):
    with pytest.raises(InputError, match=message):
        ame_sql.exact(DATA, covariates=["a"]).effects(**asked)


def test_outcomes_whose_ids_join_no_unit_are_not_taken_for_zeros():
    data = ame_sql.simulate(200, covariates=2)
    result = ame_sql.exact(data.assign(id=data.id.map("{:05}".format)), covariates=["x1"])
    with pytest.raises(ame_sql.InputError, match="leading zeros"):
        result.effects(outcomes="x2", source=data, missing_outcome="zero")
