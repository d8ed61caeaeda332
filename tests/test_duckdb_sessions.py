"""The state of a DuckDB connection changes no result, and a run loses nothing of the user's."""

from decimal import Decimal

import duckdb
import pytest
from pandas.testing import assert_frame_equal

import ame_sql
from ame_sql import AmeError, InputError

PEOPLE = """
CREATE TABLE t AS
SELECT i AS id, ['a', 'A', 'b'][i % 3 + 1] AS "Letter", i * 7 % 5 AS n, i * 37 % 101 AS age,
    timestamptz '2024-01-01 20:00:00+00' + i * INTERVAL 1 day AS seen,
    CAST(i % 4 = 0 AS int) AS treated, i * 13 % 17 AS outcome
FROM range(120) AS r (i)
"""
ODD = {
    "default_order": "desc",
    "default_null_order": "nulls_first",
    "default_collation": "nocase",
    "preserve_insertion_order": "false",
    "integer_division": "true",
    "ieee_floating_point_ops": "false",
    "TimeZone": "Asia/Tokyo",
    "Calendar": "japanese",
    "preserve_identifier_case": "false",
    "disable_timestamptz_casts": "true",
    "dialect_compatibility_mode": "spark",
    "errors_as_json": "true",
}
ROLES = {"id": "id", "covariates": ["n"]}


def connect(settings=(), scope="SESSION"):
    connection = duckdb.connect()
    connection.execute(PEOPLE)
    for name in settings:
        connection.execute(f"SET {scope} {name} = '{ODD[name]}'")
    return connection


def settings_of(connection):
    return set(connection.execute("SELECT name, value, scope FROM duckdb_settings()").fetchall())


@pytest.mark.parametrize(
    ("method", "options", "scope"),
    [
        ("nearest", {"covariates": ["age", "Letter"], "distance": "mahalanobis"}, "SESSION"),
        ("flame", {"covariates": ["Letter", "n", "seen"], "bins": {"seen": 3}}, "GLOBAL"),
    ],
)
def test_no_setting_changes_a_result(method, options, scope):
    odd = connect(ODD, scope)
    before = settings_of(odd)
    expected, found = (getattr(ame_sql, method)("t", db=db, **options) for db in (connect(), odd))
    for table in ("units", "groups", "effects", "balance"):
        frames = (getattr(each, table)() for each in (found, expected))
        assert_frame_equal(*(frame.drop(columns="run_id", errors="ignore") for frame in frames))
    assert settings_of(odd) == before


def test_a_view_query_or_relation_keeps_its_meaning():
    db = connect(ODD)
    query = """SELECT id, treated, outcome, age / 50 AS n, hour(seen) AS h
        FROM t WHERE "Letter" = 'a' ORDER BY id LIMIT 40"""
    db.execute(f"CREATE VIEW v AS {query}")
    expected = sorted(db.execute("SELECT id, n, h FROM v").fetchall())
    for source in ("v", query, db.sql(query)):
        rows = ame_sql.exact(source, db=db, **ROLES).matched_data()
        assert list(rows[["id", "n", "h"]].itertuples(index=False)) == expected


def test_settings_come_back_when_the_callers_transaction_is_aborted():
    db = connect(ODD)
    before = settings_of(db)
    db.execute("BEGIN; DELETE FROM t WHERE id = 0")
    with pytest.raises(AmeError):
        ame_sql.exact(
            "SELECT * REPLACE (CAST(Letter AS int) AS n) FROM t", db=db, into="p", **ROLES
        )
    with pytest.raises(duckdb.TransactionException, match="aborted"):
        db.execute("SELECT 1")
    db.execute("ROLLBACK")
    assert settings_of(db) == before
    assert db.execute("SELECT count(*) FROM t").fetchall() == [(120,)]


def test_a_locked_connection_works_unless_a_setting_is_in_the_way():
    lock = "SET enable_external_access = false; SET lock_configuration = true"
    assert len(ame_sql.exact("t", db=connect(["TimeZone"]).execute(lock), **ROLES).units()) == 120
    with pytest.raises(AmeError, match="default_order"):
        ame_sql.exact("t", db=connect(["default_order"]).execute(lock), **ROLES)


def test_a_frame_is_read_after_a_half_fetched_result():
    db = connect()
    for source, target in ((db.table("t").df(), db), (db.table("t"), db), (db.table("t"), None)):
        db.execute("FROM t").fetchone()
        assert len(ame_sql.exact(source, db=target, **ROLES).units()) == 120


def test_a_new_file_has_the_format_that_every_duckdb_reads(tmp_path):
    ame_sql.exact(connect().table("t"), db=tmp_path / "new.duckdb", into="p", **ROLES)
    with duckdb.connect(tmp_path / "new.duckdb") as db:
        tags = db.execute("SELECT tags FROM duckdb_databases() WHERE NOT internal").fetchall()
    assert tags == [({"storage_version": "v1.0.0+"},)]


def test_a_rerun_refuses_to_lose_a_users_column_but_drops_its_own():
    db = connect()
    ame_sql.exact("t", db=db, into="p", keep=["age"], **ROLES)
    db.execute("ALTER TABLE p_units ADD COLUMN note text DEFAULT 'mine'")
    unreadable = "SELECT * REPLACE (CAST(Letter AS int) AS n) FROM t"  # so it is refused first
    with pytest.raises(InputError, match=r"p_units has columns .*: 'note'\. Move"):
        ame_sql.exact(unreadable, db=db, into="p", **ROLES)
    db.execute("ALTER TABLE p_units DROP COLUMN note")
    assert "age" not in ame_sql.exact("t", db=db, into="p", **ROLES).units()


def test_a_rerun_keeps_a_users_index_and_comment():
    db = connect()
    ame_sql.exact("t", db=db, into="p", **ROLES)
    db.execute("CREATE UNIQUE INDEX mine ON p_units (unit_id)")
    db.execute("COMMENT ON COLUMN p_groups.group_id IS 'mine'")
    assert len(ame_sql.exact("FROM t WHERE id < 60", db=db, into="p", **ROLES).units()) == 60
    with pytest.raises(InputError, match="p_units, which has an index"):
        ame_sql.exact("t", db=db, into="p", keep=["age"], **ROLES)
    assert len(ame_sql.load("p", db).units()) == 60
    assert db.execute("SELECT index_name FROM duckdb_indexes()").fetchall() == [("mine",)]
    assert db.execute("FROM duckdb_columns() WHERE comment = 'mine'").fetchall()


WIDE = [
    ("hugeint", 2**53),
    ("hugeint", -(2**126)),
    ("uhugeint", 2**127),
    ("ubigint", 2**63),
    ("decimal(38, 0)", 2**100),
    ("decimal(25, 2)", Decimal(2**53) + Decimal("0.25")),
]


def wide_ids(type, first):
    db = connect()
    db.execute(
        f"CREATE TABLE w AS SELECT *, nullif(id, '{first}') AS other, 2.5::decimal(18, 3) AS price "
        f"FROM (SELECT * REPLACE ('{first}'::{type} + id::{type} AS id) FROM t)"
    )
    result = ame_sql.exact("w", db=db, keep=["other"], **ROLES)
    return result, [first + i for i in range(120)]


@pytest.mark.parametrize(("type", "first"), WIDE)
def test_wide_numbers_are_exact_in_frames(type, first):
    result, ids = wide_ids(type, first)
    units, rows = result.units(), result.matched_data()
    assert units.unit_id.tolist() == rows.id.tolist() == ids
    assert units.other.dropna().tolist() == ids[1:]
    assert rows.price.dtype == float
    assert result.cate(units.unit_id[4]) == units.cate[4]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize(("type", "first"), WIDE)
def test_wide_numbers_are_exact_in_files(type, first, suffix, tmp_path):
    result, ids = wide_ids(type, first)
    result.matched_data(out=(path := tmp_path / f"m.{suffix}"))
    rows = (
        duckdb.read_csv(path, all_varchar=True) if suffix == "csv" else duckdb.sql(f"FROM '{path}'")
    )
    assert [str(id) for id, *_ in rows.fetchall()] == list(map(str, ids))


def test_wide_ids_are_drawn_at_random_into_a_holdout():
    query = f"SELECT * REPLACE ({2**120} + id AS id) FROM t"
    units = ame_sql.flame(query, db=connect(), covariates=["n", "Letter"], holdout=0.5).units()
    assert 15 < (units.status[:60] == "holdout").sum() < 45


@pytest.mark.parametrize("type", ["date", "timestamp", "timestamptz", "timestamp_s"])
def test_infinite_dates_load_as_the_first_and_last_day(type):
    query = f"SELECT *, ['infinity', '-infinity', '2024-01-01'][id + 1]::{type} AS day FROM t"
    days = ame_sql.exact(query, db=connect(), keep=["day"], **ROLES).units().day
    assert days[:3].dt.year.tolist()[:2] == [9999, 1]
    assert days.notna().sum() == 3


def test_infinite_dates_fall_in_the_outer_bins(engine):
    engine.sql(
        "CREATE TABLE d AS SELECT id, CAST(day AS date) AS day, treated, outcome FROM (VALUES "
        "(1, 'infinity', 1, 5), (2, '2024-01-01', 0, 1), (3, '-infinity', 1, 9), "
        "(4, '2020-01-01', 0, 7)) AS s (id, day, treated, outcome)"
    )
    bins = {"day": ["2022-01-01"]}
    result = ame_sql.exact("d", db=engine.db, id="id", covariates=["day"], bins=bins)
    first, second, third, fourth = result.units().group_id
    assert first == second != third == fourth
    assert result.effects().estimate.notna().all()
    assert len(result.matched_data()) == 4


def test_a_padded_id_is_found_as_units_gave_it(engine):
    engine.sql(
        "CREATE TABLE c AS SELECT CAST(id AS char(8)) AS id, n, treated, outcome "
        "FROM (VALUES ('a', 1, 1, 3), ('b ', 1, 0, 1), ('c', 2, 0, 1)) "
        "AS s (id, n, treated, outcome)"
    )
    result = ame_sql.exact("c", db=engine.db, into="p", **ROLES)
    assert [result.cate(id) for id in result.units().unit_id[:2]] == [2, 2]
    with pytest.raises(InputError, match="No unit"):
        result.cate("a ")
