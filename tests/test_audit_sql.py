"""The standalone query gives the stored match, and keeps working as the source changes."""

import json

import jinja2
import numpy as np
import pandas as pd
import pytest

import ame_sql
from tests.engines import quote
from tests.support import COVARIATES, DATA, cli, dropped, read

COLUMNS = ["unit_id", "treated", "status", "group_id", "iteration", "n_groups", "weight"]
WEIGHTS = {name: 10 - place for place, name in enumerate(COVARIATES)}


def rows_of(engine, query):
    return pd.DataFrame(engine.sql(query), columns=COLUMNS, dtype=object)


def assert_repeats(engine, result, query=None):
    def plain(units):
        units = units[COLUMNS].astype(object).where(units[COLUMNS].notna(), None)
        return {str(row[0]): row[1:] for row in units.itertuples(index=False)}

    found, stored = plain(rows_of(engine, query or result.sql())), plain(result.units())
    assert {id: row[:-1] for id, row in found.items()} == {id: r[:-1] for id, r in stored.items()}
    weights = [stored[id][-1] for id in found]
    assert [row[-1] for row in found.values()] == pytest.approx(weights, rel=1e-9)
    assert result.run().n_groups[0] > 1


def match(engine, frame, method="flame", **options):
    options = {"covariates": COVARIATES, "db": engine.db, "into": "m"} | options
    return getattr(ame_sql, method)(engine.put("people", frame), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("exact", {}),
        ("flame", {"seed": 7}),
        ("flame", {"replace": True, "estimand": "ATE", "holdout": 0.3, "epsilon": 5}),
        ("flame", {"missing": "level", "estimand": "ATC", "exact": ["cohort"], "epsilon": 5}),
        ("dame", {"missing": "drop", "holdout": DATA / "ame_holdout.csv"}),
        ("dame", {"replace": True, "weights": WEIGHTS, "bins": {"tenure": 2}, "outcome": None}),
    ],
)
def test_the_query_gives_the_stored_groups_and_weights(engine, method, options):
    assert_repeats(engine, match(engine, read("ame_data_missing.csv"), method, **options))


@pytest.mark.parametrize("missing_outcome", ["drop", "zero"])
def test_messy_columns_are_read_as_the_run_read_them(engine, missing_outcome):
    frame, random = read(), np.random.default_rng(0)

    def some(*values):
        return random.choice(np.array(values, dtype=object), len(frame))

    frame = frame.assign(
        id=[f"{'aB_é'[id % 4]}{id}" for id in frame.id],
        treated=some("promo", " Promo", "none", "none", "none", "", None),
        outcome=some("won", "lost", "lost", "tied", " \t\xa0", None),
        dose=some(0.0, -0.0, 0.1, np.inf, None).astype(float),
        joined=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.id % 90, "D"),
        same="x",
        empty=np.nan,
    )
    engine.put("people", frame)
    engine.sql("UPDATE people SET dose = 'NaN' WHERE dose IS NULL AND tenure = 1")
    result = ame_sql.flame(
        "SELECT * FROM people; -- all of them",
        db=engine.db,
        covariates=["REGION", "plan", "dose", "joined", "same", "empty"],
        bins={"joined": ["2024-02-01"]},
        treated_value="promo",
        positive="won",
        missing="level" if missing_outcome == "zero" else "drop",
        missing_outcome=missing_outcome,
        into="m",
    )
    assert set(result.units().status) >= {"matched", "holdout", "missing"}
    assert_repeats(engine, result)


@pytest.mark.slow
def test_hundreds_of_rounds_run(engine):
    ame_sql.simulate(120, covariates=10, levels=12, db=engine.db, into="people")
    weights = {f"x{n}": 1 + n / 10 for n in range(1, 11)}
    options = {"weights": weights, "epsilon": 1, "max_iterations": 700, "into": "m"}
    result = ame_sql.dame("people", db=engine.db, covariates="all", **options)
    assert result.units().iteration.max() > 500
    assert_repeats(engine, result)


def test_new_values_match_among_themselves_with_no_stored_table(engine):
    result = match(engine, read().assign(site="a"), weights=WEIGHTS, exact="site")
    query, before = result.sql(), result.units()
    assert dropped(result)[1] == ["cohort"]
    ame_sql.drop("m", engine.db)
    engine.sql(
        "INSERT INTO people (id, region, cohort, site, treated, plan, device, tenure, channel, "
        "student, outcome) SELECT *, 'free', 'phone', 99, 'web', 1, 0 FROM (VALUES "
        "(9001, 'moon', 'a', 'a', 1), (9002, 'moon', 'a', 'a', 0), (9003, 'mars', 'y', 'a', 1), "
        "(9004, 'mars', 'z', 'a', 0), (9005, 'mars', 'y', 'b', 0)) AS new"
    )
    after = rows_of(engine, query).set_index("unit_id")
    assert list(after.iteration[[9001, 9002, 9003, 9004, 9005]]) == [1, 1, 2, 2, None]
    assert after.group_id[9001] == after.group_id[9002] != after.group_id[9003]
    assert list(after.status[before.unit_id]) == list(before.status)


def test_awkward_names_and_values_stay_text_with_and_without_jinja(engine):
    names = ["{{ z }}", 'a"b', "iteration", "{# x\n-- y", "Größe 50%", "pattern", "unit_id"]
    frame = read().rename(columns=dict(zip(COVARIATES, names, strict=True)))
    frame["treated"] = frame.treated.map({1: "{% if 'a\\ %}", 0: "*/ {{"})
    engine.put("memberships", frame)  # also a name that the query uses
    options = {"covariates": names, "treated_value": "{% if 'a\\ %}", "epsilon": 5, "into": "m"}
    result = ame_sql.flame("SELECT * FROM memberships", db=engine.db, **options)
    assert_repeats(engine, result)
    for source in (None, "{{ ref('memberships') }}", "SELECT * FROM {{ ref('memberships') }}"):
        assert_repeats(engine, result, jinja2.Template(result.sql(source)).render(ref=quote))


def test_a_frame_needs_a_table_to_stand_for_it(engine):
    result = ame_sql.flame(read(), db=engine.db, covariates=COVARIATES, into="m")
    with pytest.raises(ame_sql.InputError, match=r"frame.*with source"):
        result.sql()
    query = result.sql("Later")
    engine.put("later", read())
    assert_repeats(engine, result, query)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_a_file_is_read_in_place_only_by_the_engine_that_can(engine, tmp_path, format):
    path = tmp_path / f"people.{format}"
    getattr(read().drop(columns="id"), f"to_{format}")(path, index=False)
    result = ame_sql.flame(path, db=engine.db, covariates="all", into="m")
    with pytest.raises(ame_sql.InputError, match="row number"):
        result.sql("people")
    if engine.name == "duckdb":
        assert_repeats(engine, result)
    else:
        with pytest.raises(ame_sql.InputError, match="file that this database cannot read"):
            result.sql()


def test_a_file_that_is_read_through_a_copy_is_refused(tmp_path):
    read().to_csv(tmp_path / "people.csv", index=False, encoding="utf-16")
    result = ame_sql.exact(tmp_path / "people.csv", covariates=COVARIATES)
    with result, pytest.raises(ame_sql.InputError, match="cannot read as is"):
        result.sql()


def test_a_result_that_is_not_stored_gives_its_query_too(engine):
    with match(engine, read(), into=None) as result:
        assert_repeats(engine, result)


def test_imputed_values_are_refused(duck):
    with pytest.raises(ame_sql.InputError, match="cannot repeat imputed"):
        match(duck, read("ame_data_missing.csv"), "exact", missing="impute").sql()
    assert_repeats(duck, match(duck, read(), "exact", missing="impute"))


@pytest.mark.parametrize("source", [3, "", "people.csv"])
def test_a_source_that_is_no_relation_is_refused(duck, source):
    with pytest.raises(ame_sql.InputError, match="source must be a table"):
        match(duck, read(), "exact").sql(source)


@pytest.mark.slow
def test_the_command_prints_the_query(engine):
    result = match(engine, read())
    done = cli("sql", "m", "--db", engine.db, "--source", "people", "--json")
    assert_repeats(engine, result, json.loads(done.stdout)["sql"])
