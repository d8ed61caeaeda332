"""An id of several columns, and a table that has none."""

from datetime import date
from decimal import Decimal

import pandas as pd
import pytest

import ame_sql
from tests.support import assert_same, check_invariants, effect, printed, read

X = ["region", "plan", "device"]
ROWS = read().head(400)[["id", *X, "treated", "outcome"]]
BARE = ROWS.drop(columns="id")
KEYED = BARE.assign(shop=(ROWS.id % 7).map("s{}".format), number=ROWS.id // 7)
KEY = ["shop", "number"]


@pytest.mark.spark
def test_keys_and_row_numbers_are_the_same_on_every_engine(engine):
    alike = [("a|b", "c"), ("a", "b|c"), ("a\\", "|c"), ("a\\|", "c"), ("", "ab"), ("ab", "")]
    pairs = [*alike, *((f"é{n}", "x") for n in range(len(BARE) - len(alike)))]
    parts = {"a": [a for a, _ in pairs], "b": [b for _, b in pairs], "c": 3.0, "d": 0.25}
    data = BARE.assign(**parts, e=pd.Timestamp("2024-03-01"), f=True)
    table = engine.put("data", data.sample(frac=1, random_state=1))

    keyed = ame_sql.exact(table, db=engine.db, id=list("abcdef"), covariates=X)
    assert_same(keyed, ame_sql.exact(data, id=list("abcdef"), covariates=X), ["units"])
    group = keyed.group_of(("a|b", "c", 3, 0.25, date(2024, 3, 1), True))
    assert "a\\|b|c|3|0.25|2024-03-01|true" in set(group.unit_id)

    columns = [*X, "treated", "outcome"]
    ranked = BARE.sort_values(columns).assign(id=range(1, len(BARE) + 1))
    bare = ame_sql.exact(f"SELECT {', '.join(columns)} FROM data", db=engine.db, covariates=X)
    assert_same(bare, ame_sql.exact(ranked, covariates=X), ["units"])


def test_a_key_of_several_columns_serves_the_whole_result(engine):
    engine.put("data", KEYED.head(300))
    flags = ["--db", engine.db, "--covariates=all", "--id=shop,number", "--into=m"]
    assert printed("flame", "data", *flags, "--dry-run")["covariates"] == X
    printed("flame", "data", *flags)
    result = check_invariants(ame_sql.load("m", engine.db))
    rows = result.matched_data()
    first = rows.iloc[0]
    assert set(result.group_of((first.shop, first.number)).group_id) == {first.group_id}
    assert len(rows) == (result.units().status == "matched").sum()
    later = KEYED.assign(twice=2 * KEYED.outcome, number=KEYED.number * 1.0)[::-1]
    found = result.effects(outcomes=["twice"], source=later).set_index("estimand")
    assert found.estimate["ATT"] == pytest.approx(2 * effect(result).estimate)
    with pytest.raises(ame_sql.InputError, match="id of one column"):
        result.sql()
    engine.put("data", KEYED)
    assert len(check_invariants(result.extend()).units()) == len(KEYED)


@pytest.mark.parametrize("compute", ["database", "local"])
def test_a_primary_key_of_several_columns_is_the_default(engine, compute):
    engine.put("given", KEYED.assign(number=KEYED.number + 0.5))
    engine.sql(
        "CREATE TABLE data (number decimal(9, 3), shop text, plan text, treated integer, "
        "outcome float8, PRIMARY KEY (shop, number))"
    )
    engine.sql("INSERT INTO data SELECT number, shop, plan, treated::integer, outcome FROM given")
    result = ame_sql.exact("data", db=engine.db, covariates="all", compute=compute)
    assert set(result.balance().covariate) == {"plan"}
    assert "s3|10.5" in set(result.group_of(("s3", Decimal("10.50"))).unit_id)


@pytest.mark.parametrize(
    ("shop", "message"), [("s1", r"'s1\|0' in 6 row"), (KEYED.shop[1:], "is NULL in 1 row")]
)
def test_a_key_that_repeats_or_lacks_a_part_is_refused(engine, shop, message):
    engine.put("data", KEYED.assign(shop=shop))
    with pytest.raises(ame_sql.InputError, match=f"'shop,number' .*{message}"):
        ame_sql.exact("data", db=engine.db, covariates=X, id=KEY)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["flame", "nearest", "aipw"])
def test_a_table_without_an_id_gives_one_result_in_any_order(engine, method):
    data = BARE.assign(outcome=BARE.outcome.round(), plan=BARE.plan.mask(ROWS.id % 9 == 0))
    ranked = data.sort_values(list(data)).assign(id=range(1, len(data) + 1))
    run = getattr(ame_sql, method)
    expected = effect(run(ranked, covariates="all")).estimate
    for seed, compute in enumerate(["database", "local"]):
        engine.put("data", data.sample(frac=1, random_state=seed))
        with run("data", db=engine.db, covariates="all", compute=compute) as result:
            assert effect(result).estimate == pytest.approx(expected)


def test_rows_without_an_id_are_found_again(engine):
    engine.put("data", BARE.assign(outcome=BARE.outcome.round(-1), later=ROWS.id))
    result = ame_sql.flame("data", db=engine.db, covariates=X, keep=["later"], into="m")
    units, rows = result.units().query("status == 'matched'"), result.matched_data()
    assert list(zip(rows.later, rows.group_id, strict=True)) == list(
        zip(units.later, units.group_id, strict=True)
    )
    for refused in (result.extend, result.sql, lambda: result.matched_data("v", view=True)):
        with pytest.raises(ame_sql.InputError, match="row number"):
            refused()


def test_a_file_and_counted_rows_take_such_a_key(tmp_path):
    data = KEYED.assign(number=KEYED.number.map("{:03}".format), n=2)
    data.to_csv(path := tmp_path / "data.csv", index=False)
    result = ame_sql.exact(path, covariates="all", id=KEY, frequency="n")
    assert {"s1|000#1", "s1|000#2"} <= set(result.units().unit_id)
    assert len(result.matched_data()) == (result.units().status == "matched").sum()
