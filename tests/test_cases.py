"""Inputs that trip matching tools."""

import datetime
import decimal
import json
import uuid

import numpy as np
import pandas as pd
import pytest

import ame_sql
from tests.support import (
    COVARIATES,
    assert_same,
    check_invariants,
    dropped,
    effect,
    main_groups,
    match,
    read,
)


def test_unequal_strata_with_no_effect_give_zero(engine):
    data = pd.DataFrame(
        {
            "stratum": list("AAAABBBB"),
            "treated": [1, 1, 1, 0, 1, 0, 0, 0],
            "outcome": [10] * 4 + [0] * 4,
        }
    ).assign(id=range(8))
    effects = match(engine, data, holdout=data).effects()
    assert list(effects.estimand) == ["ATT", "ATE", "ATC"]
    assert list(effects.estimate) == list(effects.unadjusted) == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("covariates", [65, 70, 300])
def test_a_difference_in_the_last_of_many_covariates_is_seen(engine, covariates):
    patterns = np.random.default_rng(0).integers(2, size=(20, covariates - 1))
    data = pd.DataFrame(np.vstack([patterns, patterns])).add_prefix("x")
    arm = np.repeat([0, 1], 20)
    data = data.assign(z=arm, treated=arm, id=range(40), outcome=np.arange(40.0))
    weights = {name: 1 if name == "z" else 2 for name in data if name[0] in "xz"}
    result = match(engine, data, weights=weights)
    assert list(result.iterations().n_treated_matched) == [0, 20]
    assert json.loads(result.groups().covariates[0]) == data.filter(like="x").iloc[0].to_dict()
    assert "No overlap on 'z'" in str(result)


def test_a_refused_round_leaves_no_trace_and_is_explained(engine):
    result = match(engine, read(), holdout=read("ame_holdout.csv"), pe="linear", pe_scale=1)
    assert (
        result.units().iteration.max()
        == result.groups().iteration.max()
        == len(dropped(result))
        == 5
    )
    assert result.run().stop_reason[0] == "epsilon"
    summary = " ".join(str(result).split())
    assert "raise PE from 1.8931 to 2.8889, past 2.3664" in summary
    assert "A larger epsilon" in summary


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (1e-6, 0), (1, 1e9)])
def test_the_units_of_the_outcome_do_not_matter(engine, factor, shift):
    data = read().assign(outcome=lambda d: (d.outcome * 1024).round() / 1024)  # exact at 1e9 too
    plain = ame_sql.flame(data, covariates="all")
    moved = match(engine, data.assign(outcome=data.outcome * factor + shift))
    assert main_groups(moved) == main_groups(plain)
    for table, column, power in [
        ("effects", "estimate", 1),
        ("effects", "std_error", 1),
        ("groups", "cate_variance", 2),
    ]:
        expected = getattr(plain, table)()[column] * factor**power
        assert list(getattr(moved, table)()[column]) == pytest.approx(
            list(expected), rel=1e-8, abs=0, nan_ok=True
        )


def test_renamed_categories_give_the_same_result(engine):
    data = read()
    renamed = data.assign(
        region=data.region.map({"north": 40, "south": 3, "east": -1, "west": 7}),
        tenure=data.tenure.map(lambda years: f"t{9 - years}"),
        student=data.student == 0,
    )
    tables = ["units", "members", "iterations", "effects"]
    assert_same(match(engine, renamed), ame_sql.flame(data, covariates="all"), tables)


def test_a_category_may_occur_in_only_the_holdout_or_only_the_data(engine):
    data, holdout = read(), read("ame_holdout.csv")
    data.loc[:30, "plan"], holdout.loc[:30, "plan"] = "legacy", "trial"
    result = match(engine, data, holdout=holdout)
    assert any("legacy" in shared for shared in result.groups().covariates)
    assert np.isfinite(effect(result).std_error)


def test_no_match_gives_a_message_and_no_estimate(engine):
    data = read().assign(side=lambda d: d.treated)
    result = match(engine, data, exact=["side"])
    assert result.effects().empty
    assert "No units matched" in str(result)
    assert "No overlap on 'side'" in str(result)
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_constant_and_unused_columns_change_nothing(engine):
    data = read().assign(country="NZ", note=[None, "x"] * 450, blank=np.nan)
    result = match(engine, data, exclude=["note"])
    assert_same(result, ame_sql.flame(read(), covariates="all"))
    assert "Set aside as constant: 'country', 'blank'" in str(result)


@pytest.mark.parametrize("pe", ["ridge", "linear"])
def test_of_two_identical_covariates_the_first_by_name_is_dropped(engine, pe):
    data = read().assign(Zone=lambda d: d.region)
    others = [name for name in COVARIATES if name != "region"]
    assert dropped(match(engine, data, exact=others, pe=pe)) == [[], ["Zone"]]


def test_a_noise_free_outcome_drops_only_what_is_irrelevant(engine):
    data = ame_sql.simulate(3000, covariates=12, noise=0)
    result = match(engine, data)
    assert dropped(result)[-1] == sorted(f"x{j}" for j in range(7, 13))
    assert effect(result).estimate == pytest.approx(5, abs=1e-5)


def test_a_holdout_whose_outcome_never_varies_drops_nothing(engine):
    result = match(engine, read(), holdout=read("ame_holdout.csv").assign(outcome=0))
    assert (dropped(result), result.run().stop_reason[0]) == ([[]], "constant_outcome")


@pytest.mark.slow
@pytest.mark.spark
def test_odd_names_and_values_stay_text(engine):
    names = ["group", "at", "weight", "unit_id", 'a"b', "50% off", "x:y", "{{ z }}", "Größe"]
    names += ["n" * 69 + "1", "n" * 69 + "2"]
    values = [
        "it's",
        "100%s",
        "back\\slash\\",
        "<script>",
        '"',
        "{{ 1 }}",
        "$$",
        "NULL",
        "",
        "é\n;--",
    ]
    random = np.random.default_rng(0)
    rows = pd.DataFrame({name: random.choice(values, 30) for name in names})
    rows["many"] = [f"{values[n % 10]}{n}" for n in range(30)]
    data = pd.concat([rows, rows], ignore_index=True).assign(
        treated=np.repeat([0, 1], 30), outcome=1.5
    )
    result = ame_sql.exact(data, db=engine.db, covariates=[*names, "many"], keep=names, into="odd")
    check_invariants(result)
    assert [json.loads(text) for text in result.groups().covariates] == rows.to_dict("records")
    assert set(result.balance().covariate) == {*names, "many"}
    assert result.units().iloc[:, 10:].to_numpy().tolist() == data[names].to_numpy().tolist()
    assert list(result.units().columns[10:14]) == ["group", "at", "source_weight", "source_unit_id"]
    assert (
        result.matched_data().iloc[:, :12].to_numpy().tolist()
        == data.iloc[:, :12].to_numpy().tolist()
    )


def test_every_categorical_type_keeps_its_labels(engine):
    columns = {
        "flag": ([True, False], [True, False]),
        "day": (
            [datetime.date(2024, 1, 31), datetime.date(999, 1, 1)],
            ["2024-01-31", "0999-01-01"],
        ),
        "moment": (
            pd.to_datetime(["2024-01-01 10:00+02:00", "2024-06-01 00:00+02:00"]),
            ["2024-01-01 08:00:00", "2024-05-31 22:00:00"],
        ),
        "price": ([decimal.Decimal("9.90"), decimal.Decimal("10.00")], [9.9, 10]),
        "ratio": (np.array([0.1, -0.0], dtype="float32"), [0.1, 0]),
        "big": ([2**62 + 1, -(2**62)], [2**62 + 1, -(2**62)]),
        "token": ([uuid.UUID(int=1), uuid.UUID(int=2)], [str(uuid.UUID(int=n)) for n in (1, 2)]),
        "kind": (pd.Categorical(["b", "a"]), ["b", "a"]),
    }
    rows = pd.DataFrame({name: values for name, (values, _) in columns.items()})
    data = pd.concat([rows, rows], ignore_index=True).assign(treated=[0, 0, 1, 1])
    result = ame_sql.exact(data, db=engine.db, covariates="all", outcome=None)
    expected = [{name: labels[row] for name, (_, labels) in columns.items()} for row in (0, 1)]
    assert [json.loads(text) for text in result.groups().covariates] == expected


def test_text_compares_bytewise_whatever_the_collation(engine):
    collation = "NOCASE"
    if engine.name == "postgres":
        collation = "loose"
        engine.sql(
            "CREATE COLLATION loose "
            "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
        )
    engine.sql(
        f"CREATE TABLE data (id text COLLATE {collation}, x text COLLATE {collation}, treated int)"
    )
    engine.sql("INSERT INTO data VALUES ('a', 'x', 0), ('A', 'X', 1), ('b', 'y', 0), ('B', 'y', 1)")
    result = check_invariants(ame_sql.exact("data", db=engine.db, covariates=["x"], outcome=None))
    assert main_groups(result) == {frozenset("bB")}


def test_a_covariate_with_thousands_of_levels_is_ranked_and_matched_on(engine):
    random = np.random.default_rng(1)
    store, item = random.integers(1000, size=(2, 30_000))
    treated = random.random(30_000) < 0.25 + 0.5 * (store % 2)
    data = pd.DataFrame({"store": [f"s{n}" for n in store], "item": item, "treated": treated})
    data = data.assign(
        id=data.index, outcome=5 * (store % 2) + treated + random.normal(size=30_000)
    )
    result = match(engine, data, categorical=["item"], holdout=0.5)
    assert dropped(result) == [[], ["item"]]
    assert effect(result).estimate == pytest.approx(1, abs=0.1)


def test_listing_covariates_in_another_order_changes_no_number(engine):
    listed = match(engine, read(), covariates=COVARIATES[::-1])
    assert_same(
        listed, ame_sql.flame(read(), covariates=COVARIATES), ["units", "iterations", "effects"]
    )


@pytest.mark.parametrize(
    ("zero", "amount"), [(decimal.Decimal(0), decimal.Decimal("0.49")), (0, 0.49)]
)
def test_a_rare_fraction_in_an_object_column_is_not_rounded(engine, zero, amount):
    outcome = pd.Series([amount if n % 2000 == 7 else zero for n in range(20_000)], dtype=object)
    data = pd.DataFrame(
        {"a": np.arange(20_000) % 3, "treated": np.arange(20_000) % 2, "outcome": outcome}
    )
    result = ame_sql.exact(data, db=engine.db, covariates=["a"])
    assert result.units().outcome.sum() == pytest.approx(4.9)


def test_pandas_intervals_periods_and_sparse_columns_are_categories():
    data = read().assign(
        band=lambda d: pd.cut(d.tenure, [0, 2, 9]),
        month=lambda d: pd.PeriodIndex((2020 + d.student).astype(str), freq="Y"),
        flag=lambda d: pd.arrays.SparseArray(d.student),
    )
    result = ame_sql.exact(data, covariates=["band", "month", "flag"])
    assert set(result.balance().level) == {
        "(0, 2]",
        "(2, 9]",
        "(missing)",
        "2020",
        "2021",
        "0",
        "1",
    }


def test_a_32_bit_float_on_a_cut_point_opens_the_bin(engine):
    data = pd.DataFrame({"z": np.float32([0.7, 0.8, 0.6]), "treated": [0, 1, 1]})
    result = ame_sql.exact(data, db=engine.db, covariates=["z"], outcome=None, bins={"z": [0.7]})
    assert main_groups(result) == {frozenset([1, 2])}
    assert "missing outcome" not in str(result)
