"""compute="local" gives DuckDB's result from any warehouse, and writes it back safely."""

import logging
import math
import secrets
import traceback
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa

import ame_sql
from ame_sql import DatabaseError, InputError
from ame_sql.db import alchemy, postgres
from tests import server, warehouses
from tests.support import COVARIATES, TABLES, assert_same, effect, invoke, printed, read
from tests.warehouses import PASSWORD, Warehouse

pytestmark = pytest.mark.slow

SMALL = pd.DataFrame(
    {"id": [1, 2, 3], "x": list("aab"), "treated": [1, 0, 1], "outcome": [3, 1, 9]}
)
RESULT = {f"p_{table}" for table in (*TABLES, "run", "codes")}


@pytest.fixture(scope="module")
def mariadb_server():
    if not warehouses.MARIADB:
        pytest.skip("MariaDB is not installed.")
    with warehouses.mariadb() as url:
        yield url


@pytest.fixture
def mariadb(mariadb_server):
    name = f"ame_{secrets.token_hex(4)}"
    Warehouse(mariadb_server).sql(f"CREATE DATABASE {name}")
    return Warehouse(f"{mariadb_server}/{name}")


@pytest.fixture
def sqlite(tmp_path):
    return Warehouse(f"sqlite:///{tmp_path}/shop.db")


@pytest.fixture
def psql(postgres):
    return Warehouse(postgres.db)


@pytest.fixture(params=["sqlite", "mariadb", "psql"])
def house(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "mariadb"])
def foreign(request):
    return request.getfixturevalue(request.param)


def exact(house, source="t", covariates=("x",), **options):
    db = getattr(house, "db", house)
    return ame_sql.exact(source, db=db, compute="local", covariates=list(covariates), **options)


def test_the_result_is_that_of_duckdb_and_is_stored_loaded_and_dropped(house):
    rows = read().assign(later=lambda rows: rows.outcome * 2)
    expected = ame_sql.flame(rows, covariates=COVARIATES)
    options = {"db": house.db, "compute": "local", "covariates": COVARIATES}
    ame_sql.flame(house.put("t", rows), into="p", **options)
    assert house.tables() == {"t", *RESULT}
    loaded = ame_sql.load("p", house.db)
    assert_same(loaded, expected)
    assert house.sql("SELECT count(*) FROM p_units JOIN t ON id = unit_id") == [(len(rows),)]

    later = loaded.effects(outcomes=["later"], into="answers").set_index("estimand")
    assert later.estimate["ATT"] == pytest.approx(2 * effect(expected).estimate)
    stored = house.sql("SELECT estimate FROM answers WHERE estimand = 'ATT'")
    assert stored == [(later.estimate["ATT"],)]
    loaded.matched_data(into="matched")
    assert house.sql("SELECT count(*) FROM matched") == [(len(expected.matched_data()),)]
    assert len(loaded.relation("units")) == len(rows)
    ame_sql.drop("p", house.db)
    assert house.tables() == {"t", "answers", "matched"}


def test_a_stored_match_is_extended_as_on_duckdb(house, duck):
    rows, results = read(), []
    for each in (duck, house):
        each.put("t", rows[:600])
        ame_sql.flame("t", db=each.db, compute="local", covariates=COVARIATES, into="p")
        each.put("t", rows)
        results.append(ame_sql.load("p", each.db).extend())
    assert len(results[1].units()) == len(rows)
    assert_same(*results)


def test_an_event_study_is_that_of_duckdb(house):
    options = {"time": "period", "adopted": "adopted", "covariates": ["plan"], "method": "exact"}
    expected = ame_sql.event_study(read("panel.csv"), **options)
    house.put("t", read("panel.csv"))
    ame_sql.event_study("t", db=house.db, compute="local", into="p", **options)
    pd.testing.assert_frame_equal(ame_sql.load("p", house.db).by_period(), expected.by_period())


def test_a_query_a_view_and_an_engine_are_read_and_nothing_is_written(house):
    house.put("t", SMALL)
    house.sql("CREATE VIEW v AS SELECT * FROM t")
    query = "SELECT id, x AS \"a :b %s\", treated, outcome FROM t WHERE x NOT LIKE '%:z' -- all"
    assert effect(exact(house, query, ["a :b %s"])).estimate == 2
    with exact(house.engine, "v") as match:
        assert match.matched_data().id.tolist() == [1, 2]
    assert house.tables() == {"t"}
    with pytest.raises(InputError, match="Did you mean 't'"):
        exact(house, "tt")
    with pytest.raises(InputError, match="Could not read the query"):
        exact(house, "SELECT nothing_such FROM t")


def test_a_psycopg2_engine_is_read_and_written(psql):
    engine = sa.create_engine(psql.db.replace("postgresql:", "postgresql+psycopg2:"))
    expected = exact(None, SMALL)
    psql.put("t", SMALL)
    for _ in range(2):
        assert_same(exact(engine, into="p"), expected)
    assert_same(ame_sql.load("p", psql.db), expected)
    engine.dispose()


def test_scores_and_a_rule_are_stored(sqlite):
    sqlite.put("t", read())

    ame_sql.aipw("t", db=sqlite.db, compute="local", into="s", covariates=COVARIATES)
    ame_sql.load("s", sqlite.db).policy(into="rule", method="cart", features=["region"])
    assert len(ame_sql.load("rule", sqlite.db).predict("t")) == len(read())


def test_the_command_and_a_job_with_a_history(house, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AME_SQL_DB", house.db)
    house.put("t", SMALL)
    flags = ["exact", "t", "--covariates", "x", "--compute", "local", "--into", "p"]
    assert len(printed(*flags, "--dry-run")["creates"]) == len(RESULT)
    assert house.tables() == {"t"}
    assert printed(*flags)["effects"] == printed("show", "p")["effects"]
    Path("job.toml").write_text(
        'method = "exact"\nsource = "t"\ncovariates = ["x"]\ncompute = "local"\ninto = "p"\n'
        'history = "past"\nby = ["x"]\n'
    )
    invoke("run", "job.toml")
    invoke("run", "job.toml")
    runs = "SELECT count(DISTINCT run_id), max(estimate), count(DISTINCT finished_at) FROM past"
    assert house.sql(runs) == [(2, 2, 2)]
    invoke("drop", "p")
    assert house.tables() == {"t", "past"}


def test_rows_never_leave_unasked(foreign):
    for db in (foreign.db, foreign.engine):
        with pytest.raises(InputError, match="compute='local'"):
            ame_sql.exact(foreign.put("t", SMALL), db=db, covariates=["x"])


def test_only_the_needed_columns_are_read(psql):
    psql.sql(
        "CREATE TABLE t AS SELECT generate_series(1, 4100) AS id",
        "CREATE VIEW v AS SELECT id, id % 3 AS x, id % 2 AS treated, id % 2 AS outcome, "
        "1 / (4100 - id) AS fails_last FROM t",
        "CREATE VIEW w AS SELECT *, 1 / (id - id) AS fails FROM v",
    )
    assert effect(exact(psql, "v")).estimate == 1
    assert effect(exact(psql, "w", cluster=False)).estimate == 1


@pytest.mark.parametrize("cluster", [None, "store"])
def test_a_cluster_is_found_or_named_as_on_duckdb(house, cluster):
    rows = read().assign(store=lambda rows: rows.treated * 100 + rows.id % 10)
    expected = exact(None, rows, ["plan"], cluster=cluster)
    assert "clustered by" in str(expected)
    house.put("t", rows)
    for source in ("t", "SELECT * FROM t"):
        assert_same(exact(house, source, ["plan"], cluster=cluster), expected)


def test_a_standby_and_a_read_only_session_match(postgres_server, tmp_path):
    with server.server("fsync=off") as primary:
        Warehouse(primary).put("t", SMALL.assign(later=[5, 1, 0]))
        exact(primary, into="p")
        with server.server("fsync=off", primary=primary) as standby:
            assert Warehouse(standby).sql("SELECT pg_is_in_recovery()") == [(True,)]
            for db in (standby, f"{primary}?options=-c%20default_transaction_read_only%3Don"):
                with pytest.raises(InputError, match="compute='local'"):
                    ame_sql.exact("t", db=db, covariates=["x"])
                with pytest.raises(InputError, match="read-only"):
                    exact(db, into="q")
                match = exact(db, "SELECT * FROM t")
                assert effect(match).estimate == 2
                match.matched_data(out=tmp_path / "rows.csv")  # the second replaces the first
                assert ame_sql.load("p", db).effects(outcomes=["later"]).estimate[0] == 4


def test_a_copy_comes_whole_in_parts_and_shows_its_share(house, monkeypatch, caplog):
    monkeypatch.setattr(alchemy, "_BATCH_CELLS", 4000)
    monkeypatch.setattr(postgres, "_BLOCK_BYTES", 10_000)
    monkeypatch.setattr(postgres, "_BATCH_ROWS", 700)
    notes = ['a,"b"\n' * 20, "", "\\.", None]
    rows = pd.DataFrame(
        {"id": range(3000), "x": [*"aabb"] * 750, "treated": [0, 1] * 1500, "outcome": 0.1}
    )
    house.put("t", rows.assign(note=notes * 750))
    if house.name == "postgresql":
        house.sql("ANALYZE t")
    with caplog.at_level(logging.INFO, "ame_sql.progress"):
        match = exact(house, keep=["note"], cluster=False, into="p")
    shares = [each.share for each in caplog.records if each.msg.startswith("Copying")]
    assert 0 < shares[0] <= shares[-1] < 1
    assert "Copied 3,000 rows from the database" in caplog.messages
    assert list(match.units().note.fillna("-")) == [*notes[:3], "-"] * 750


def test_an_error_in_the_middle_of_a_copy_ends_the_run(psql):
    query = "SELECT id, 1 / (5000 - id) AS x, id % 2 AS treated, 0 AS outcome "
    with pytest.raises(DatabaseError, match="division by zero"):
        exact(psql, query + "FROM generate_series(1, 9000) AS id", cluster=False)


def test_no_transaction_is_open_while_duckdb_works(psql, caplog):
    psql.put("t", SMALL)
    others = "SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction' "
    seen = []

    def look(record):
        seen.extend(psql.sql(others + "AND datname = current_database()"))
        return True

    with caplog.at_level(logging.INFO, "ame_sql.progress"), caplog.filtering(look):
        exact(psql)
    assert set(seen) == {(0,)}


# Types

BIG = 2**63 - 2
LONG = Decimal("12345678901234567890.123456789")
MOMENT = datetime(2024, 10, 27, 0, 30, 0, 123456)
# By engine: a type, two values that must stay apart as SQL spells them, and the same in Python.
TEXTS = [("'a'", "'A'", "a", "A"), ("'a'", "'a '", "a", "a "), ("''", "'😀\"'", "", '😀"')]
COMMON = [
    *(("varchar(9)", *each) for each in TEXTS),
    ("bigint", str(BIG), str(BIG + 1), BIG, BIG + 1),
    ("double precision", "0.1", "0.10000000000000002", 0.1, 0.10000000000000002),
    ("date", "'2024-02-29'", "'1900-01-01'", datetime(2024, 2, 29), datetime(1900, 1, 1)),
]
DECIMALS = ("decimal(30,9)", str(LONG), "-0.000000001", LONG, Decimal("-1e-9"))
BOOLEANS = ("boolean", "true", "false", True, False)
INSTANTS = MOMENT.replace(tzinfo=UTC), MOMENT.replace(hour=1, tzinfo=UTC)
ZONED = "'2024-10-27 02:30:00.123456+02:00'", "'2024-10-27 02:30:00.123456+01:00'"
TYPES = {
    "sqlite": [
        *COMMON,
        BOOLEANS,
        ("numeric", "1", "1.5", 1.0, 1.5),
        ("timestamp", *ZONED, *INSTANTS),
        ("datetime", f"'{MOMENT}'", "'2024-01-01'", MOMENT, datetime(2024, 1, 1)),
        ("blob", "x'00ff'", "x'01'", b"\0\xff", b"\1"),
    ],
    "mysql": [
        *COMMON,
        DECIMALS,
        ("bigint unsigned", str(2**64 - 1), str(2**64 - 2), 2**64 - 1, 2**64 - 2),
        ("float", "1234567", "1234568", 1234567.0, 1234568.0),
        ("bit(1)", "1", "0", 1, 0),
        ("time", "'30:00:00'", "'-01:00:00'", timedelta(hours=30), timedelta(hours=-1)),
        ("timestamp(6) NULL", f"'{MOMENT}'", f"'{MOMENT.replace(hour=1)}'", *INSTANTS),
        ("datetime(6)", f"'{MOMENT}'", "'2024-01-01'", MOMENT, datetime(2024, 1, 1)),
    ],
    "postgresql": [
        *COMMON,
        BOOLEANS,
        DECIMALS,
        ("numeric", "1.25", "1000", 1.25, 1000),
        ("money", "1000.5", "-2", 1000.5, -2),
        ("char(4)", "'a'", "'b'", "a", "b"),
        ("timestamptz", *ZONED, *INSTANTS),
        ("interval", "'-1 day +2 hours'", "'1 mon'", timedelta(hours=-22), timedelta(days=30)),
    ],
}


def test_values_come_and_go_unchanged_though_the_first_batch_is_null(house, monkeypatch):
    monkeypatch.setattr(alchemy, "_BATCH_CELLS", 500)
    types = TYPES[house.name]
    names = [f"k{at}" for at in range(len(types))]
    declared = ", ".join(f"{name} {each[0]}" for name, each in zip(names, types, strict=True))
    nulls = ", ".join(f"({id}, 'n', {id % 2}, 0)" for id in range(3, 103))
    house.sql(
        *["SET time_zone = '+00:00'"] * (house.name == "mysql"),
        f"CREATE TABLE t (id int, x text, treated int, outcome int, {declared})",
        f"INSERT INTO t (id, x, treated, outcome) VALUES {nulls}",
        *(
            f"INSERT INTO t VALUES ({id}, 'a', {id - 1}, 0, {', '.join(t[id] for t in types)})"
            for id in (1, 2)
        ),
    )
    abroad = {
        "mysql": "?init_command=SET time_zone = '-05:00'",
        "postgresql": "?options=-c%20TimeZone%3DAsia/Kolkata%20-c%20DateStyle%3DGerman",
    }
    db = house.db + abroad.get(house.name, "")
    for match in (exact(db, keep=names), exact(db, keep=names, into="p")):
        units = match.units()
        for name, each in zip(names, types, strict=True):
            assert units[name][:2].tolist() == list(each[3:]), each[0]
            assert units[name][2:].isna().all(), each[0]
        assert len(match.matched_data()) == 102


def test_text_is_matched_by_its_bytes_and_citext_without_case(house):
    caseless = {"sqlite": "text COLLATE NOCASE", "mysql": "text", "postgresql": "citext"}
    house.sql(
        *["CREATE EXTENSION citext"] * (house.name == "postgresql"),
        f"CREATE TABLE t (id varchar(1), x {caseless[house.name]}, treated int, outcome int)",
        "INSERT INTO t VALUES ('i', 'a', 1, 3), ('I', 'a', 0, 1), "
        "('j', 'A', 0, 5), ('k', 'b', 0, 0)",
    )
    match = exact(house, into="p")
    assert effect(match).estimate == (0 if house.name == "postgresql" else 2)
    assert house.sql("SELECT count(DISTINCT unit_id) FROM p_units") == [(4,)]


def test_a_query_keeps_its_meaning_under_the_users_time_zone(psql):
    psql.put("t", SMALL)
    query = "SELECT *, CAST(timestamptz '2024-01-01 23:00Z' AS date) AS day FROM t"
    match = exact(f"{psql.db}?options=-c%20TimeZone%3DAsia/Tokyo", query, keep=["day"])
    assert match.units().day[0].date() == date(2024, 1, 2)


def test_a_mixed_column_of_sqlite_has_no_role_but_is_carried(sqlite):
    sqlite.put("t", SMALL.assign(age=[1.5, 1.5, 2]))
    sqlite.sql("UPDATE t SET age = '' WHERE id = 2")
    with pytest.raises(InputError, match="'age' mixes real and text"):
        exact(sqlite, covariates=["age"])
    assert exact(sqlite).matched_data().age.tolist() == ["1.5", ""]


def test_a_long_integer_among_floats_is_not_rounded(sqlite, monkeypatch):
    monkeypatch.setattr(alchemy, "_BATCH_CELLS", 5)
    query = f"SELECT *, iif(id = 1, {2**53 + 1}, 0.5) AS k FROM {sqlite.put('t', SMALL)}"
    with pytest.raises(InputError, match="'k' has a value that DOUBLE cannot hold"):
        exact(sqlite, query, keep=["k"])


def test_values_that_their_type_cannot_hold_are_refused_by_name(mariadb):
    mariadb.put("t", SMALL)
    for column in (
        "CAST(IF(id = 1, '2024-01-01', '0000-00-00') AS date)",
        "CAST(id AS unsigned) + 18446744073709551600",
        f"id + {10**40}",
    ):
        with pytest.raises(InputError, match="'odd'"):
            exact(mariadb, f"SELECT t.*, {column} AS odd FROM t", keep=["odd"])


def test_a_frame_is_stored_with_its_infinities(house):
    rows = SMALL.assign(k=[math.inf, -math.inf, 0.5], id=[Decimal(10**25 + n) for n in range(3)])
    stored = exact(house, rows, keep=["k"], into="p").units()
    assert stored.k.tolist() == rows.k.tolist()
    assert stored.unit_id.tolist() == rows.id.tolist()


def test_names_stay_text(house):
    name = "a */ %(b)s :c ?'\""
    for _ in range(2):
        match = exact(house, SMALL.assign(**{name: [4, 5, 6]}), keep=[name], into='"My %s"')
        assert match.units()[name].tolist() == [4, 5, 6]


# Writing


def test_a_function_may_hide_what_a_query_reads(mariadb):
    exact(mariadb, mariadb.put("t", SMALL), into="p")
    mariadb.sql("CREATE FUNCTION n() RETURNS int RETURN (SELECT count(*) FROM p_units)")
    with pytest.raises(InputError, match="through a function"):
        exact(mariadb, "SELECT * FROM t WHERE id <= n()", into="p")


def test_a_table_that_is_not_ours_is_left_alone(house):
    house.put("t", SMALL)
    exact(house, into="p")
    house.sql("DROP TABLE p_groups", "CREATE TABLE p_groups AS SELECT 7 AS mine")
    with pytest.raises(InputError, match="not made by ame_sql"):
        exact(house, into="p")
    with pytest.raises(InputError, match="not made by ame_sql"):
        ame_sql.drop("p", house.db)
    assert house.sql("SELECT * FROM p_groups") == [(7,)]
    assert house.tables() == {"t", *RESULT}


def test_a_source_is_not_overwritten_through_a_view_or_a_query(house):
    house.put("t", SMALL)
    house.sql("CREATE VIEW v AS SELECT * FROM t")
    exact(house, "v", keep=["x"], into="p")
    exact(house, "SELECT * FROM v WHERE id > 0", keep=["x"], into="p")
    exact(house, "v", keep=["x"], into="p")
    own = "SELECT unit_id AS id, x, treated, outcome FROM p_units"
    house.sql("DROP VIEW v", f"CREATE VIEW w AS {own}", "CREATE VIEW v AS SELECT * FROM w")
    for source in ("v", own, "SELECT * FROM v"):
        with pytest.raises(InputError, match=r"reads .*p_units"):
            exact(house, source, into="p")


def test_a_rerun_keeps_what_users_added_or_is_refused(foreign):
    foreign.put("t", SMALL)
    first = exact(foreign, into="p")
    foreign.sql("CREATE INDEX mine ON p_units (unit_id)")
    exact(foreign, into="p")
    with pytest.raises(DatabaseError, match="replaced"):
        first.units()
    assert len(sa.inspect(foreign.engine).get_indexes("p_units")) == 1
    with pytest.raises(InputError, match="has an index"):
        exact(foreign, into="p", keep=["x"])
    foreign.sql("ALTER TABLE p_groups ADD note text")
    with pytest.raises(InputError, match="'note'"):
        exact(foreign, into="p")
    assert len(ame_sql.load("p", foreign.db).groups()) == 1


@pytest.mark.parametrize("keep", [[], ["x"]])
def test_a_write_that_is_cut_short_leaves_the_old_result_or_none(foreign, keep):
    foreign.put("t", SMALL)
    exact(foreign, into="p")
    foreign.sql("UPDATE t SET outcome = outcome * 10")

    @sa.event.listens_for(foreign.engine, "before_cursor_execute")
    def crash(connection, cursor, statement, *rest):
        if statement.startswith("INSERT") and "p_balance" in statement:
            raise KeyboardInterrupt  # SQLAlchemy then drops the connection

    with pytest.raises(KeyboardInterrupt):
        exact(foreign.engine, into="p", keep=keep)
    if keep and foreign.name == "mysql":
        with pytest.raises(InputError, match="cut short"):
            ame_sql.load("p", foreign.db)
    else:
        old = ame_sql.load("p", foreign.db)
        assert (effect(old).estimate, old.units().outcome.tolist()) == (2, [3, 1, 9])
    assert effect(exact(foreign, into="p", keep=keep)).estimate == 20


def test_a_view_is_not_stored(sqlite):
    with pytest.raises(InputError, match="Leave out view"):
        exact(sqlite, sqlite.put("t", SMALL), into="p").matched_data(into="m", view=True)


def test_a_sqlite_file_is_found_from_any_folder_and_never_made_by_a_read(
    sqlite, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no SQLite file"):
        exact("sqlite:///shop.db")
    assert not list(tmp_path.iterdir())
    match = exact("sqlite:///shop.db", sqlite.put("t", SMALL).upper(), into="p")
    monkeypatch.chdir(tmp_path.parent)
    assert len(match.matched_data()) == 2


def test_passwords_are_never_shown_or_stored(mariadb, caplog):
    mariadb.put("t", SMALL)
    with caplog.at_level(logging.DEBUG, "ame_sql"):
        match = exact(mariadb, into="p")
    seen = [caplog.text, repr(match._finished), str(mariadb.sql("SELECT * FROM p_run"))]
    for db in (
        mariadb.db.replace(PASSWORD, f"{PASSWORD}x"),
        mariadb.db.replace(PASSWORD, f"x@{PASSWORD}"),
        mariadb.db.replace("pymysql", "unknown"),
        f"{mariadb.db}?no_such_password={PASSWORD}",
        f"mysql+pymysql://127.0.0.1:{PASSWORD}/db",
    ):
        with pytest.raises(ame_sql.AmeError) as raised:
            exact(db)
        seen += traceback.format_exception(raised.value)
    assert PASSWORD not in "".join(seen)
