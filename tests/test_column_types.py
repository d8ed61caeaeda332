"""A column's type decides its role, in the same way for every method."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from tests.support import effect

ROWS = pd.DataFrame({"id": range(120)}).assign(
    n=lambda d: d.id * 37 % 101,
    treated=lambda d: ((d.id * 7 % 10 + d.n / 30) > 6).astype(int),
    outcome=lambda d: d.n / 10 + d.treated + d.id % 3,
)
AMOUNTS = {"interval": "n * INTERVAL '1 second'", "money": "CAST(n AS money)"}


def estimates(source, db=None):
    options = {"db": db, "covariates": ["x"]}
    runs = [ame_sql.nearest(source, **options), ame_sql.flame(source, **options)]
    runs.append(ame_sql.aipw(source, **options))
    return [effect(run).estimate for run in runs]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "type"), [("duck", "interval"), ("postgres", "interval"), ("postgres", "money")]
)
def test_intervals_and_money_are_measures(request, name, type):
    engine = request.getfixturevalue(name)
    engine.put("data", ROWS)
    source = f"SELECT id, treated, outcome, {AMOUNTS[type]} AS x FROM data"
    assert estimates(source, engine.db) == pytest.approx(estimates(ROWS.assign(x=ROWS.n)))
    source = f"SELECT id, 0 AS no, n - 50.5 AS yes, {AMOUNTS[type]} AS x FROM data"
    rule = ame_sql.policy_tree(source, db=engine.db, features=["x"], rewards=["no", "yes"], depth=1)
    assert (rule.predict(source, db=engine.db) == 1).tolist() == (ROWS.n > 50).tolist()


@pytest.mark.spark
def test_a_timedelta_is_a_measure_and_is_carried_unchanged(engine):
    rows = ROWS.assign(x=pd.to_timedelta(ROWS.n * 1500, "ms"))
    expected = ame_sql.exact(ROWS.assign(x=ROWS.n * 1.5), covariates=["x"], bins=3)
    with ame_sql.exact(rows, db=engine.db, covariates=["x"], bins=3, keep=["x"]) as match:
        assert match.balance().mean_treated_before.tolist() == pytest.approx(
            expected.balance().mean_treated_before.tolist()
        )
        assert match.units().x.tolist() == rows.x.tolist()


def groups(engine, values):
    """Of a treated and a control unit for each pair of values, whether they match."""
    rows = ", ".join(f"({at}, {at % 2}, {value})" for at, value in enumerate(values))
    engine.sql(f"CREATE TABLE data AS SELECT * FROM (VALUES {rows}) AS v (id, treated, x)")
    with ame_sql.exact("data", db=engine.db, covariates=["x"], outcome=None) as match:
        is_matched = match.units().group_id.notna()
        audited = engine.sql(f"SELECT count(group_id) FROM ({match.sql()}) AS units")
        assert audited == [(is_matched.sum(),)] == [(len(match.matched_data()),)]
    return is_matched.tolist()[::2]


def test_intervals_are_equal_where_the_engine_says_so(engine):
    spans = ["24 hours", "1 day", "1 year", "360 days", "2 years", "730 days 12 hours"]
    assert groups(engine, [f"INTERVAL '{span}'" for span in spans]) == [True, True, False]


@pytest.mark.parametrize("type", ["citext", "nickname"])
def test_citext_ignores_case_also_under_a_domain(postgres, type):
    postgres.sql("CREATE EXTENSION citext; CREATE DOMAIN nickname AS citext")
    assert groups(postgres, [f"CAST('{text}' AS {type})" for text in "aAbc"]) == [True, False]
    source = "SELECT id, x, 0 AS no, CASE WHEN x = 'a' THEN 1 ELSE -1 END AS yes FROM data"
    rule = ame_sql.policy_tree(source, db=postgres.db, features="x", rewards=["no", "yes"], depth=1)
    assert rule.predict(source, db=postgres.db).tolist() == [1, 1, 0, 0]


def test_ids_keep_their_case_and_their_type(postgres):
    postgres.put("data", ROWS)
    postgres.sql("CREATE EXTENSION citext")
    ids = {
        "CAST('U' || id AS citext)": {f"U{id}" for id in ROWS.id},
        "id * INTERVAL '1 hour'": set(pd.to_timedelta(ROWS.id, "h")),
    }
    for id, expected in ids.items():
        source = (
            f"SELECT {id} AS id, treated, CAST(outcome AS numeric)::money AS outcome, n FROM data"
        )
        with ame_sql.flame(source, db=postgres.db, covariates=["n"]) as match:
            assert set(match.units().unit_id) == expected
            assert effect(match).estimate == pytest.approx(1, abs=0.5)


def test_an_outlier_costs_the_other_values_no_precision():
    rows = ROWS.assign(x=np.where(ROWS.id == 0, 1e15, ROWS.n / 7))
    with ame_sql.from_groups(
        rows.assign(g=rows.id.where(rows.id > 0) % 2), group="g", covariates="x"
    ) as m:
        (mean,) = m.balance().mean_treated_after
    assert mean == pytest.approx(rows.x[rows.treated == 1].mean(), abs=1e-9)


def test_spark_refuses_the_files_of_any_lake_table(spark, tmp_path):
    for index, mark in enumerate(
        ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json", "a"]
    ):
        table = tmp_path / f"lake{index}" / "my table"
        for file in (table / mark, table / "data" / "part.parquet"):
            file.parent.mkdir(parents=True, exist_ok=True)
            ROWS.to_parquet(file)
        source = f"file://{table.parent}/*/data/*.parquet"
        if mark == "a":
            ame_sql.exact(source, db=spark.db, covariates=["n"], bins=2).close()
            continue
        with pytest.raises(ame_sql.InputError, match="include deleted rows"):
            ame_sql.exact(source, db=spark.db, covariates=["n"], bins=2)
