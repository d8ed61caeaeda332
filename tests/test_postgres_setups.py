"""Ordinary set-ups of a Postgres server, role or connection change no result and stop no run."""

import logging
import secrets
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa
from psycopg.types.numeric import FloatLoader

import ame_sql
from ame_sql import DatabaseError, InputError
from ame_sql.db.connect import opened
from ame_sql.db.values import Name, Sql
from tests.engines import Postgres
from tests.server import wait_until
from tests.support import assert_same, effect, invoke
from tests.test_connections import role, steps  # noqa: F401

ROWS = """
    CREATE TABLE s AS SELECT id, (ARRAY['é', 'a\\b', NULL])[id % 3 + 1] AS x,
        id % 2 AS treated, CAST(id AS float8) / 7 AS outcome,
        (id / 6 % 2) * interval '1 day -2 hours' AS wait,
        CAST(chr(65 + id / 6 % 2) AS bytea) AS tag,
        DATE '2024-02-13' + id / 12 AS day,
        TIMESTAMPTZ '2024-03-01 23:30+00' + id / 12 * interval '1 hour' AS at,
        ARRAY[TIMESTAMPTZ '2024-03-01 23:30+00' + id / 12 * interval '1 hour'] AS visits,
        CAST(id / 12 / 3.0 AS float4) AS share
    FROM generate_series(0, 23) AS id
"""
ODD = {
    "TimeZone": "Asia/Kathmandu",
    "DateStyle": "SQL, DMY",
    "IntervalStyle": "iso_8601",
    "bytea_output": "escape",
    "standard_conforming_strings": "off",
    "extra_float_digits": "-12",
    "array_nulls": "off",
    "transform_null_equals": "on",
    "quote_all_identifiers": "on",
    "search_path": "public, pg_catalog",
    "client_encoding": "LATIN1",
    "enable_hashjoin": "off",
}


@pytest.fixture
def odd(postgres):
    postgres.sql(ROWS)
    with postgres.connect() as connection:
        for setting in ODD.items():
            connection.execute("SELECT set_config(%s, %s, FALSE)", setting)
        connection.adapters.register_loader("numeric", FloatLoader)
        yield connection


def test_no_setting_changes_a_result(postgres, odd, tmp_path):
    covariates = ["x", "tag", "day", "at", "visits", "share"]
    options = {"covariates": covariates, "keep": ["wait", "at"], "missing": "level"}
    usual = ame_sql.exact("s", db=postgres.db, into="usual", **options)
    with odd.transaction():
        before = odd.execute("SHOW ALL").fetchall()
        assert_same(ame_sql.exact("s", db=odd, into="m", **options), usual)
        assert odd.execute("SHOW ALL").fetchall() == before
    loaded = ame_sql.load("usual", odd)
    pd.testing.assert_frame_equal(loaded.matched_data(), usual.matched_data(), check_exact=True)
    loaded.matched_data(out=tmp_path / "odd.csv")
    usual.matched_data(out=tmp_path / "usual.csv")
    assert (tmp_path / "odd.csv").read_text() == (tmp_path / "usual.csv").read_text()


@pytest.mark.parametrize("source", ["v", "TABLE_QUERY"])
def test_a_view_or_query_is_read_under_the_users_settings(postgres, odd, source):
    query = """SELECT id, x, treated, outcome, CAST(day AS text) AS printed,
        CAST(at AS date) AS local_day, current_setting('enable_nestloop') AS nestloop
        FROM s WHERE at < '02/03/2024 06:00'"""
    odd.execute(f"CREATE VIEW v AS {query}")
    keep = ["printed", "local_day", "nestloop"]
    source = source.replace("TABLE_QUERY", query)
    result = ame_sql.exact(source, db=odd, covariates=["x"], keep=keep, into="m")
    for frame in (result.units(), result.matched_data()):
        assert set(frame[keep].itertuples(index=False)) == {("13/02/2024", date(2024, 3, 2), "on")}
    assert list(result.units().outcome) == [n / 7 for n in range(12)]
    result.matched_data(into="matched", view=True)
    assert postgres.sql("SELECT count(*) FROM matched") == [(8,)]


def test_a_sql_ascii_database_works(postgres):
    name = f"ame_test_{secrets.token_hex(6)}"
    postgres.sql(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0 LOCALE 'C'")
    try:
        url = sa.make_url(postgres.db).set(database=name).render_as_string(hide_password=False)
        for each in (postgres, Postgres(f"{url}?client_encoding=UTF8")):
            each.sql(ROWS)
        expected = ame_sql.exact("s", db=postgres.db, covariates=["x"], into="m")
        with closing(psycopg.connect(url)) as own:
            own.execute("SELECT 1")
            assert_same(ame_sql.exact("s", db=own, covariates=["x"], into="own"), expected)
            assert own.info.parameter_status("client_encoding") == "SQL_ASCII"
        result = ame_sql.exact("s", db=url, covariates=["x"], into="m")
        assert_same(result, expected)
        assert set(result.matched_data().x) == {"é", "a\\b"}
    finally:
        postgres.sql(f"DROP DATABASE {name} WITH (FORCE)")


def test_a_role_needs_only_the_columns_in_use(postgres, role):  # noqa: F811
    postgres.sql(f"{ROWS}; ALTER TABLE s ADD secret serial PRIMARY KEY; CREATE VIEW v AS TABLE s")
    role.grant("SELECT (id, x, treated, outcome, day) ON s, v")
    role.grant("USAGE, CREATE ON SCHEMA results")
    role.grant(f"TEMPORARY ON DATABASE {role.url.database}")
    expected = ame_sql.exact("s", db=postgres.db, covariates=["x"], id="id", into="m")
    for source in ("s", "v"):
        invoke("exact", source, "--db", role.db, "--covariates", "x", "--into", "results.m")
        result = ame_sql.load("results.m", role.db)
        assert_same(result, expected)
        assert list(result.matched_data())[:-2] == ["id", "x", "treated", "outcome", "day"]
        assert len(result.effects(by="day")) > len(result.effects())


@pytest.mark.parametrize("identity", ["FULL", "DEFAULT"])  # 0.2.0 left the default
def test_a_rerun_works_under_a_publication_of_all_tables(postgres, identity):
    postgres.sql(f"{ROWS}; CREATE PUBLICATION everything FOR ALL TABLES")
    ame_sql.flame("s", db=postgres.db, covariates=["x"], weights={"x": 1}, into="m")
    postgres.sql(f"ALTER TABLE m_units REPLICA IDENTITY {identity}")
    for _ in range(2):
        result = ame_sql.exact("s", db=postgres.db, covariates=["day"], into="m")
        result.matched_data(into="matched")
    assert effect(result).estimate == pytest.approx(1 / 7)


def test_a_rerun_keeps_a_users_index_and_child_table(postgres):
    postgres.sql(ROWS)
    ame_sql.exact("s", db=postgres.db, covariates=["x"], into="m")
    postgres.sql("""CREATE INDEX mine ON m_units (group_id);
        CREATE TABLE history () INHERITS (m_effects); INSERT INTO history TABLE m_effects""")
    ame_sql.exact("s", db=postgres.db, covariates=["day"], keep=["x"], into="m")
    assert postgres.sql("SELECT to_regclass('mine'), count(*) > 0 FROM history") == [("mine", True)]


@pytest.mark.parametrize("comment", [None, "Made by ame_sql, which may replace it."])  # as 0.2.0's
def test_a_rerun_that_would_lose_a_users_column_is_refused_first(postgres, caplog, comment):
    postgres.sql(f'{ROWS}; ALTER TABLE s RENAME share TO "a ""]"')
    ame_sql.exact("s", db=postgres.db, covariates=["x"], keep=["day", 'a "]'], into="m")
    if comment:
        postgres.sql(f"COMMENT ON TABLE m_units IS '{comment}'")
    postgres.sql("ALTER TABLE m_units ADD note text; UPDATE m_units SET note = 'mine'")
    caplog.set_level(logging.DEBUG, "ame_sql.sql")
    with pytest.raises(InputError, match="would lose them: 'note'\\."):
        ame_sql.exact("s", db=postgres.db, covariates=["x"], into="m")
    assert not [step for step in steps(caplog) if step.startswith("data/")]
    postgres.sql("ALTER TABLE m_units DROP note; CREATE INDEX mine ON m_units (day)")
    with pytest.raises(DatabaseError, match=r"index mine depends.*previous result is kept"):
        ame_sql.exact("s", db=postgres.db, covariates=["x"], into="m")
    postgres.sql("DROP INDEX mine")
    for keep in (["tag"], []):
        units = ame_sql.exact("s", db=postgres.db, covariates=["x"], keep=keep, into="m").units()
        assert {"day", "tag"} & set(units) == set(keep)


def test_more_numbers_than_a_row_holds_can_be_kept_and_stored(postgres):
    numbers = ", ".join(f"CAST({n} AS float8) / 7 AS r{n}" for n in range(1200))
    expected = [{f"r{n}": n / 7 for n in range(1200)}] * 2
    with opened(postgres.db) as db, db.work():
        table = db.create("db/copy", select=Sql(f"SELECT {numbers}"))
        db.insert(table, "db/all", relation=table)
        db.publish(
            Name("m"),
            {"codes": db.claim(Name("m_codes"))},
            {"codes": db.sql("db/all", relation=table)},
        )
        assert db.records("db/all", relation=Name("m_codes")) == expected


def test_a_wide_result_is_read_replaced_and_dropped_as_any_other(postgres, monkeypatch):
    rows = pd.DataFrame(np.random.default_rng(0).integers(4, size=(10, 30)) / 4).add_prefix("x")
    options = {"db": postgres.db, "covariates": list(rows), "bins": {x: [0.5] for x in rows}}
    rows = pd.concat([rows, rows + 0.1], ignore_index=True)
    postgres.put("s", rows.assign(id=rows.index, treated=rows.index // 10, outcome=rows.x0**2))
    expected = ame_sql.exact("s", **options)
    ame_sql.exact("s", into="m", **options)
    for most, into in [(28, None), (28, "m"), (28, "m"), (960, "m"), (28, "m")]:
        monkeypatch.setattr("ame_sql.db.postgres._MOST_COLUMNS", most)
        with ame_sql.exact("s", into=into, **options) as result:
            assert_same(result, expected)
            assert len(result.effects(by="x1")) == len(expected.effects(by="x1"))
        assert ("m_codes_all" in postgres.tables()) == (into == "m" and most == 28)
    expected.close()
    ame_sql.drop("m", postgres.db)
    assert postgres.tables() == {"s"}


def test_numerics_and_infinite_dates_come_out_as_they_went_in(postgres, tmp_path):
    postgres.sql("""CREATE TABLE s AS SELECT 9007199254740992.0 + n AS id, n / 2 AS x,
        n % 2 AS treated, n AS outcome, 0.10 * n AS price, 1 + n * 1e-20 AS fine,
        CAST(d AS date) AS day, CAST(d AS timestamp) AS moment, CAST(d AS timestamptz) AS at
        FROM unnest('{infinity,-infinity,2024-01-01,NULL}'::text[]) WITH ORDINALITY AS t (d, n)""")
    keep = ["price", "fine", "day", "moment", "at"]
    result = ame_sql.exact("s", db=postgres.db, covariates=["x"], keep=keep, into="m")
    units, ids = result.units(), [2**53 + n for n in range(1, 5)]
    assert list(units.unit_id) == ids
    assert list(units.fine) == [1 + n * Decimal("1e-20") for n in range(1, 5)]
    assert list(units.price) == [0.1, 0.2, 0.3, 0.4]
    assert [day.year for day in units.day[:3]] == [9999, 1, 2024]
    assert units.moment[0] > datetime(9999, 1, 1)
    assert units["at"][1].year == 1
    assert list(result.matched_data().id) == ids[1:3]
    result.export(tmp_path)
    assert list(pd.read_parquet(tmp_path / "units.parquet", columns=["unit_id"]).unit_id) == ids


def test_an_idle_session_timeout_is_named(postgres):
    postgres.sql(ROWS)
    with postgres.connect() as connection:
        result = ame_sql.exact("s", db=connection, covariates=["x"])
        backend = f"SELECT FROM pg_stat_activity WHERE pid = {connection.info.backend_pid}"
        connection.execute("SET idle_session_timeout = '20ms'")
        wait_until(lambda: not postgres.sql(backend))
        for _ in range(2):
            with pytest.raises(DatabaseError, match=r"idle_session_timeout.*into"):
                result.units()


def test_a_transaction_timeout_is_named(postgres):
    postgres.sql(ROWS)
    # The setting came with Postgres 17. An older server is made to raise the same error.
    postgres.sql("""CREATE FUNCTION late() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
        IF current_setting('transaction_timeout', TRUE) IS NULL THEN RAISE SQLSTATE '25P04'; END IF;
        SET transaction_timeout = 1; PERFORM pg_sleep(5); RETURN 1; END $$""")
    with pytest.raises(DatabaseError, match=r"transaction_timeout.*set it to 0"):
        ame_sql.exact("select s.* from s, late()", db=postgres.db, covariates=["x"])


def test_a_psycopg2_engine_is_named_and_its_url_works(postgres):
    postgres.sql(ROWS)
    engine = sa.create_engine(sa.make_url(postgres.db).set(drivername="postgresql+psycopg2"))
    with pytest.raises(InputError, match=r"psycopg2.*engine\.url"):
        ame_sql.exact("s", db=engine, covariates=["x"])
    with ame_sql.exact("s", db=engine.url, covariates=["day"]) as result:
        assert effect(result).estimate == pytest.approx(1 / 7)
