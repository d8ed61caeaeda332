"""Bad input gets one error that names the column or option and the remedy, and leaves nothing."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from tests.support import COVARIATES, read

DATA = read()
NO_VALUES = [None, np.nan, np.inf, *DATA.outcome[3:]]
BAD_DATA = {
    "unknown column": ({}, {"covariates": ["regoin"]}, "no column 'regoin'.*Did you mean 'region'"),
    "many-valued treatment": (
        {},
        {"treatment": "tenure"},
        r"'tenure' must have two.*\(0, 1, 2, 3, 4\)",
    ),
    "continuous treatment": (
        {"treated": DATA.outcome},
        {},
        r"'treated' must have two.*900 values \(.+\)",
    ),
    "unclear treatment": ({"treated": DATA.treated + 1}, {}, "holds 1, 2.*treated_value"),
    "absent treated value": ({}, {"treated_value": "promo"}, "'promo' is not in 'treated'"),
    "empty arm": ({"treated": 1}, {}, "no usable control units"),
    "no treatment": ({"treated": np.nan}, {}, "no usable treated units"),
    "duplicate id": ({"id": DATA.id.replace(8, 7)}, {}, "'id' has the value 7 in 2 row"),
    "null id": ({"id": DATA.id.mask(DATA.id == 5)}, {}, "'id' is NULL in 1 row"),
    "continuous covariate": (
        {"plan": DATA.outcome},
        {"exact": ["plan"]},
        "'plan' has 900.*bins.*categorical.*exclude.*nearest",
    ),
    "free text": ({"plan": DATA.id.map("user {}".format)}, {}, "'plan' has 900.*free text"),
    "many dates": (
        {"plan": pd.date_range("2020", periods=900)},
        {"exact": ["plan"]},
        "'plan' has 900.*bins",
    ),
    "missing outcome": ({"outcome": NO_VALUES}, {}, "in 3 row.*missing_outcome.*'drop'.*'zero'"),
    "numbers as text": (
        {"outcome": ["1", "2", "3", "n/a"] * 225},
        {},
        "numbers as text, with 'n/a'",
    ),
    "unclear event": ({"outcome": ["won", "lost"] * 450}, {}, "'lost', 'won'.*positive"),
    "outcome as covariate": ({}, {"covariates": ["plan", "outcome"]}, "'outcome' is the outcome"),
    "all constant": ({"plan": "a"}, {"covariates": ["plan"]}, "covariates is constant"),
    "missing refused": (
        {"plan": DATA.plan.mask(DATA.id < 4)},
        {"missing": "error"},
        "'plan' is missing in 3",
    ),
    "bins of text": ({}, {"bins": {"plan": 3}}, "'plan' is not a number"),
    "bins of another column": (
        {"age": 1},
        {"bins": {"age": 3}},
        "'age' is not among the covariates",
    ),
    "weights lacking": ({}, {"weights": {"plan": 1}}, "no number for 'region'"),
    "weights misspelt": ({}, {"weights": {"plann": 1}}, "Did you mean 'plan'"),
    "holdout lacks a column": (
        {},
        {"holdout": DATA.drop(columns="plan")},
        "holdout: there is no column 'plan'",
    ),
    "holdout coded otherwise": (
        {},
        {"holdout": DATA.assign(plan=DATA.student)},
        "Code it one way in both",
    ),
    "holdout has one arm": (
        {},
        {"holdout": DATA.assign(treated=0)},
        "holdout has no usable treated",
    ),
    "arm too small": ({"treated": DATA.id < 3}, {}, "2 treated unit.*too few"),
}


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data_is_refused_and_leaves_nothing(engine, case):
    columns, options, message = BAD_DATA[case]
    engine.put("data", DATA.assign(**columns))
    covariates = [name for name in COVARIATES if name != options.get("treatment")]
    with pytest.raises(ame_sql.InputError, match=message):
        ame_sql.flame("data", db=engine.db, into="result", **{"covariates": covariates} | options)
    assert engine.tables() == {"data"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("dta", "no table or view 'dta'. Did you mean 'data'"),
        ("SELECT nothing FROM data", "Could not read the query.*nothing"),
        ("SELECT * FROM data WHERE id < 0", "has no rows"),
    ],
)
def test_a_bad_source_is_named(engine, source, message):
    engine.put("data", DATA)
    with pytest.raises(ame_sql.InputError, match=message):
        ame_sql.flame(source, db=engine.db, covariates=["plan"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": -1}, "epsilon must be a number of at least 0; got -1"),
        ({"estimand": "LATE"}, "one of 'ATT', 'ATE', 'ATC'; got 'LATE'"),
        ({"holdout": 1.5}, "holdout must be another source, or a fraction"),
        ({"replace": "no"}, "replace must be True or False"),
        ({"max_iterations": 2.5}, "max_iterations must be a whole number"),
        ({"bins": {"tenure": 1}}, "bins must be"),
        ({"epsilom": 1}, "no option 'epsilom'. Did you mean 'epsilon'"),
        ({"outcome": None}, "Give weights, or a separate holdout"),
        ({"into": "result"}, "database that lasts"),
        ({"db": "mysql://host/db"}, "DuckDB, Postgres or Spark"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ame_sql.InputError, match=message):
        ame_sql.flame(DATA, covariates=["plan"], **options)


def test_covariates_are_never_implied():
    with pytest.raises(ame_sql.InputError, match="covariates is required"):
        ame_sql.flame(DATA)


def test_a_failed_run_leaves_no_new_database_file(tmp_path):
    with pytest.raises(ame_sql.InputError):
        ame_sql.flame(DATA, covariates=["nothing"], db=tmp_path / "new.duckdb", into="result")
    assert not list(tmp_path.iterdir())


def test_input_past_a_limit_is_refused(duck):
    wide = pd.DataFrame(np.eye(1001)[:4]).add_prefix("x").assign(treated=[0, 1] * 2, outcome=1)
    with pytest.raises(ame_sql.InputError, match="1 to 1,000 columns; it names 1,001"):
        ame_sql.flame(wide, covariates="all")
    rows = (
        "SELECT id, id AS x, id % 2 AS z, id % 3 = 0 AS treated, id AS outcome FROM range({}) t(id)"
    )
    with pytest.raises(ame_sql.InputError, match="1,000,001 levels; the limit is 1,000,000"):
        ame_sql.flame(rows.format(1_000_001), covariates=["x"], categorical=["x"])
    with pytest.raises(ame_sql.InputError, match="2,000,001 rows; the limit is 2,000,000"):
        ame_sql.flame(rows.format(10), holdout=rows.format(2_000_001), covariates=["z"])
