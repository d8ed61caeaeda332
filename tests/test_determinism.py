"""Same rows, same seed, same result: on any engine, in any row order, at any thread count."""

import uuid

import duckdb
import pandas as pd
import pyarrow
import pytest

import ame_sql
from tests.support import assert_same, main_groups, match, read

DATA = read("ame_data_missing.csv")
IDS = {
    "integer": DATA.id,
    "huge": (DATA.id - 450) * 2**53,
    "float": DATA.id / 8,
    "text": DATA.id.map(lambda n: f"{'aBçD'[n % 4]}-{n}"),
    "uuid": DATA.id.map(lambda n: uuid.UUID(int=n * 7**41)),
    "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(DATA.id * 1500, unit="ms"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", IDS)
def test_any_type_of_id_gives_one_result_in_any_row_order(engine, kind):
    data = DATA.assign(id=IDS[kind])
    result = match(engine, data.sample(frac=1, random_state=1))
    assert_same(result, ame_sql.flame(data, covariates="all"))
    unit = result.units().query("status == 'matched'").iloc[7]
    assert result.cate(unit.unit_id) == unit.cate


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"method": "dame", "replace": True, "estimand": "ATE"},
        {"method": "flame", "missing": "impute", "missing_holdout": "impute", "imputations": 2},
        {"method": "flame", "holdout": read("ame_holdout.csv").drop(columns="id")},
        {"method": "exact", "bins": {"tenure": 2}, "missing": "level"},
    ],
    ids=["replace", "impute", "holdout without ids", "quantiles"],
)
def test_options_give_one_result_in_any_row_order(engine, duck, options):
    shuffled = {
        k: v.sample(frac=1, random_state=2) if k == "holdout" else v for k, v in options.items()
    }
    result = match(engine, DATA.sample(frac=1, random_state=1), **shuffled)
    options = dict(options)
    assert_same(result, getattr(ame_sql, options.pop("method"))(DATA, covariates="all", **options))


@pytest.mark.slow
def test_the_thread_count_does_not_matter(engine):
    ame_sql.simulate(150_000, covariates=12, db=engine.db, into="data")
    one, many = (ame_sql.flame("data", db=engine.db, covariates="all", threads=n) for n in (1, 4))
    assert_same(one, many)


def test_the_seed_chooses_the_holdout():
    first, second = (ame_sql.flame(DATA, covariates="all", seed=s).units().status for s in (0, 1))
    shared = ((first == "holdout") & (second == "holdout")).sum() / (first == "holdout").sum()
    assert 0.15 < shared < 0.35


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["view", "query", "csv", "parquet", "frame", "indexed", "arrow", "relation"]
)
def test_every_kind_of_source_gives_one_result(engine, tmp_path, kind):
    engine.put("data", DATA)
    engine.sql('CREATE VIEW "My View" AS SELECT * FROM data')
    DATA.to_csv(tmp_path / "data.csv", index=False)
    for part in (0, 1):
        DATA[part::2].to_parquet(tmp_path / f"part{part}.parquet", index=False)
    source = {
        "view": '"My View"',
        "query": "-- all of it\nselect * from data where plan like '%' or plan is null;",
        "csv": tmp_path / "data.csv",
        "parquet": f"{tmp_path}/*.parquet",
        "frame": DATA,
        "indexed": DATA.set_index("id"),
        "arrow": pyarrow.table(DATA),
        "relation": duckdb.connect().from_df(DATA),
    }[kind]
    expected = ame_sql.flame("data", db=engine.db, covariates="all")
    assert_same(ame_sql.flame(source, db=engine.db, covariates="all"), expected)


def test_the_id_defaults_to_the_primary_key_or_the_row_number(engine):
    engine.put("data", DATA.rename(columns={"id": "customer"}))
    engine.sql("ALTER TABLE data ADD PRIMARY KEY (customer)")
    expected = main_groups(ame_sql.flame(DATA, covariates="all"))
    for source in ("data", DATA.drop(columns="id")):
        assert main_groups(ame_sql.flame(source, db=engine.db, covariates="all")) == expected
