"""A list of outcomes at match time."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from ame_sql import InputError
from tests.support import dropped, printed

FIGURES = ["estimate", "std_error", "lift", "raw_difference"]


def shop(rows=1_500):
    """Only `a` bears on spend, and only `b` on orders, whose scale is far smaller."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({name: random.integers(5, size=rows) for name in "abcd"})
    data = data.assign(id=data.index, treated=random.random(rows) < 0.3)
    return data.assign(
        spend=1_000 * (data.a + data.treated + random.normal(size=rows)),
        orders=data.b + random.normal(size=rows),
        churned=random.choice(["yes", "no"], rows),
    )


DATA, OUTCOMES = shop(), ["spend", "orders", "churned"]


def att(table):
    return table[table.estimand == "ATT"].set_index("outcome")[FIGURES]


@pytest.mark.slow
@pytest.mark.spark
def test_each_outcome_is_estimated_and_stored(engine):
    source = engine.put("data", DATA)
    result = ame_sql.exact(source, db=engine.db, covariates=["a"], outcome=OUTCOMES, into="m")
    engine.sql(f"DROP TABLE {source}")
    stored = att(result.effects())
    assert list(stored.index) == OUTCOMES
    for name in OUTCOMES:
        alone = att(ame_sql.exact(DATA, covariates=["a"], outcome=name).effects())
        assert list(stored.loc[name]) == pytest.approx(list(alone.loc[name]))
        assert f"ATT on {name}: " in str(result)
    by_segment = ame_sql.load("m", db=engine.db).effects(by="a")
    assert set(by_segment.outcome) == set(OUTCOMES)


def test_covariates_that_matter_to_any_outcome_are_kept():
    options = {"covariates": list("abcd"), "stratify": False}
    rare = DATA.assign(
        b=DATA.b.where(DATA.id % 30 > 0, 5 + DATA.treated)
    )  # unmatched while b is kept
    assert "b" in set().union(*dropped(ame_sql.flame(rare, outcome="spend", **options)))
    assert set().union(*dropped(ame_sql.flame(rare, outcome=OUTCOMES, **options))) == {"c", "d"}
    separate = ame_sql.flame(rare[:900], holdout=DATA[900:], outcome=OUTCOMES, **options)
    assert set().union(*dropped(separate)) == {"c", "d"}


@pytest.mark.slow
def test_other_analyses_take_the_first_outcome(tmp_path):
    both, first = (
        ame_sql.nearest(DATA, covariates=["a", "b"], outcome=o) for o in (OUTCOMES, "spend")
    )
    assert both.test().p_value == first.test().p_value
    assert both.report(tmp_path / "r.html").exists()
    assert len(both.matched_data()) == len(first.matched_data())
    with pytest.raises(InputError, match="Name one"):
        ame_sql.compare(DATA, covariates=["a"], outcome=OUTCOMES)


def test_the_command_takes_a_list_or_a_name_with_a_comma(tmp_path):
    data = DATA.assign(**{"net, EUR": DATA.spend, "orders": DATA.orders.where(DATA.id > 9)})
    data.to_csv(path := tmp_path / "s.csv", index=False, na_rep="NA")

    def estimates(outcome):
        flags = "--covariates", "a", "--outcome", outcome, "--missing-outcome", "zero"
        rows = printed("exact", path, *flags)["effects"]
        return {row["outcome"]: row["estimate"] for row in rows if row["estimand"] == "ATT"}

    alone = estimates("net, EUR") | estimates("orders") | estimates("churned")
    assert estimates('"net, EUR",orders,churned') == pytest.approx(alone)


def test_a_missing_outcome_is_refused_or_leaves_its_row_out():
    data, options = DATA.assign(orders=DATA.orders.where(DATA.id > 9)), {"outcome": OUTCOMES}
    with pytest.raises(InputError, match="'orders' is NULL"):
        ame_sql.exact(data, covariates=["a"], **options)
    result = ame_sql.exact(data, covariates=["a"], missing_outcome="drop", **options)
    assert (result.units().status == "missing").sum() == 10
