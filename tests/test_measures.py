"""FLAME and DAME bin measures by themselves; `bins` sets their number, or a calendar period."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from ame_sql.data import bins
from tests.support import invoke


def mixed(n=600):
    rng = np.random.default_rng(0)
    ids = np.arange(n)
    return pd.DataFrame(
        {
            "id": ids,
            "treated": ids % 2,
            "outcome": rng.normal(size=n),
            "income": rng.permutation(n) * 1.5,
            "spend": np.where(ids % 10, 0, ids + 0.5),
            "rate": rng.integers(30, size=n) / 4,
            "age": rng.integers(20, 60, size=n),
            "signup": pd.Timestamp("2024-01-01") + pd.to_timedelta(ids % 91, "D"),
        }
    )


def cuts_of(match):
    return {c.name: list(c.bins.cuts) for c in match._run.spec.book if c.bins}


def run(engine, rows, method=ame_sql.flame, name="people", **options):
    if method is not ame_sql.exact:
        options["max_iterations"] = 1
    return method(engine.put(name, rows), db=engine.db, **{"covariates": "all", **options})


@pytest.mark.spark
def test_measures_get_five_bins_and_whole_numbers_stay_categories(engine):
    with run(engine, mixed()) as match:
        cuts = cuts_of(match)
        assert len(match.matched_data()) == match.units().group_id.count()
    assert {name: len(each) for name, each in cuts.items()} == dict.fromkeys(
        ["income", "spend", "rate", "signup"], 4
    )
    assert cuts["income"] == [180, 360, 540, 720]
    assert cuts["spend"] == [0.5, 150, 300, 450]


def test_sampled_cuts_are_the_same_on_every_engine_in_any_order(duck, postgres, monkeypatch):
    monkeypatch.setattr(bins, "_SAMPLE_ROWS", 50)
    monkeypatch.setattr(bins, "_FIRST_ROWS", 30)
    with run(duck, mixed()) as first, run(postgres, mixed()[::-1]) as second:
        assert cuts_of(first) == cuts_of(second)
        assert cuts_of(first)["income"] != [180, 360, 540, 720]
        assert cuts_of(first)["spend"] == [0.5, 150, 300, 450]  # too rare for the sample


def test_exact_bins_measures_only_when_asked():
    with pytest.raises(ame_sql.InputError, match="'income' has 600 distinct values"):
        ame_sql.exact(mixed(), covariates=["income"])
    match = ame_sql.exact(mixed(), covariates=["income", "age"], bins=2)
    assert cuts_of(match) == {"income": [450]}
    with pytest.raises(ame_sql.InputError, match="name the columns to bin"):
        ame_sql.nearest(mixed(), covariates=["income"], bins=2)


def test_declared_columns_are_left_alone_and_a_small_table_has_measures():
    rows = mixed(40).assign(age=np.arange(40))
    options = {"categorical": ["income"], "exact": ["rate"], "exclude": ["signup"]}
    assert list(cuts_of(ame_sql.dame(rows, covariates="all", max_iterations=1, **options))) == [
        "age"
    ]


@pytest.mark.parametrize("period", ["day", "week", "month", "quarter", "year"])
def test_dates_are_binned_by_the_calendar(engine, period):
    days = pd.Timestamp("1969-11-20 23:00") + pd.to_timedelta(np.arange(120) // 2 * 3, "D")
    rows = mixed(120).assign(signup=days.where(np.arange(120) < 118))
    with run(engine, rows, ame_sql.exact, covariates="signup", bins={"signup": period}) as match:
        groups = match.units().set_index("unit_id").group_id.sort_index()
    expected = rows.signup.dt.to_period(period[0].upper())
    assert pd.factorize(groups)[0].tolist() == pd.factorize(expected)[0].tolist()


def test_a_holdout_and_the_sql_take_the_same_bins(engine):
    options = {"covariates": ["income", "rate"], "holdout": engine.put("other", mixed(300))}
    with run(engine, mixed(), **options) as match:
        query, matched = match.sql(), match.units().group_id.count()
    assert engine.sql(f"SELECT count(group_id) FROM ({query}) AS units") == [(matched,)]


def test_a_stored_match_rereads_its_source_as_it_was_binned(duck, monkeypatch):
    with monkeypatch.context() as earlier:  # when 30 fractions were still categories
        earlier.setattr(bins, "_FEW_VALUES", 100)
        with run(duck, mixed(), into="old") as match:
            assert list(cuts_of(match)) == ["income"]
            matched = match.units().group_id.count()
    with ame_sql.load("old", db=duck.db) as match:
        assert len(match.matched_data()) == matched


def test_the_command_takes_one_number_of_bins(duck):
    source = duck.put("people", mixed())
    arguments = ["exact", source, "--db", duck.db, "--covariates", "income", "--bins", "2"]
    assert "Binned income at 450." in invoke(*arguments).stdout
    with pytest.raises(ame_sql.InputError, match="not both"):
        invoke(*arguments, "--bins", "income=3")
