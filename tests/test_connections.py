"""Roles, poolers, callers' connections, credentials and limits."""

import logging
import os
import secrets
import traceback
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import quote

import duckdb
import psycopg
import pytest
import sqlalchemy as sa
from psycopg import sql
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row
from threadpoolctl import threadpool_info

import ame_sql
from ame_sql import AmeError, DatabaseError, InputError
from tests import server
from tests.engines import Postgres
from tests.support import assert_same, check_invariants, cli
from tests.test_safety import (
    ENDLESS,
    OTHER_COVARIATES,
    PUBLISH,
    STORED,
    after,
    contents,
    fill,
    interrupt,
    relations,
    run,
    stored,
)

PASSWORD = "Xyzzy@Plugh:Zork/Frotz?Gnusto #Rezrov&Blorb=+%'\"\\Nitfol"
WORDS = ["xyzzy", "plugh", "zork", "frotz", "gnusto", "rezrov", "blorb", "nitfol"]
LIMITS = {"memory_limit": "300MB", "threads": 1, "statement_timeout": 90}


class Role:
    def __init__(self, postgres):
        self.name = f"ame_role_{secrets.token_hex(6)}"
        self.url = sa.make_url(postgres.db).set(username=self.name, password=PASSWORD)
        self.db = self.url.render_as_string(hide_password=False)
        self.place = f"{self.url.host}:{self.url.port}/{self.url.database}"
        self.grant = lambda what: postgres.sql(f"GRANT {what} TO {self.name}")


@pytest.fixture
def role(postgres):
    """A role that may only log in, beside a table of people."""
    role = Role(postgres)
    fill(postgres)
    postgres.sql(f"CREATE ROLE {role.name} LOGIN PASSWORD {sql.quote(PASSWORD)}")
    postgres.sql(f"REVOKE TEMPORARY ON DATABASE {role.url.database} FROM PUBLIC")
    postgres.sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE SCHEMA results")
    yield role
    postgres.sql(f"DROP OWNED BY {role.name} CASCADE; DROP ROLE {role.name}")


def steps(caplog):
    return [record.args[0] for record in caplog.records if record.name == "ame_sql.sql"]


def leaks(text):
    return [word for word in WORDS if word in text.lower()]


# Roles and places


def test_a_select_only_role_can_match_and_read(postgres, role):
    expected = run(postgres.db)
    role.grant(f"TEMPORARY ON DATABASE {role.url.database}")
    role.grant("SELECT ON ALL TABLES IN SCHEMA public")
    with run(role.db, into=None) as result:
        assert_same(result, expected)
    assert_same(ame_sql.load("m", role.db), expected)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"into": None}, 2),
        ({"into": "results.m"}, 2),
        ({"into": "results.m", "source": "raw.people", "scratch_schema": "Scratch Space"}, 4),
    ],
)
def test_each_missing_privilege_is_named_before_any_row_is_read(
    postgres, role, caplog, options, count
):
    postgres.sql('CREATE SCHEMA "Scratch Space"; CREATE SCHEMA raw')
    fill(postgres, into="raw.people")
    caplog.set_level(logging.DEBUG, "ame_sql.sql")
    for _ in range(count):
        with pytest.raises(DatabaseError, match="It needs: GRANT") as refusal:
            run(role.db, **options)
        assert not [step for step in steps(caplog) if step.startswith("data/")]
        postgres.sql(str(refusal.value).partition("It needs: ")[2].rstrip("."))
    with run(role.db, **options) as result:
        check_invariants(result)


def test_every_table_of_another_roles_result_is_checked_first(postgres, role):
    run(postgres.db)
    role.grant(f"TEMPORARY ON DATABASE {role.url.database}")
    role.grant("SELECT, INSERT, DELETE ON ALL TABLES IN SCHEMA public")
    assert "x3" in set(run(role.db, **OTHER_COVARIATES).balance().covariate)
    postgres.sql(f"REVOKE DELETE ON m_balance FROM {role.name}")
    with pytest.raises(DatabaseError, match=r"GRANT INSERT, DELETE ON public\.m_balance"):
        run(role.db)
    postgres.sql("ALTER TABLE m_units ENABLE ROW LEVEL SECURITY")
    with pytest.raises(DatabaseError, match="Row security"):
        run(role.db)


def test_scratch_tables_go_to_the_scratch_schema(postgres, caplog):
    fill(postgres)
    postgres.sql("CREATE SCHEMA scratch")
    caplog.set_level(logging.DEBUG, "ame_sql.sql")
    run(postgres.db, scratch_schema="scratch")
    made = [line for line in caplog.text.splitlines() if "CREATE" in line and "_ame_" in line]
    assert made
    assert all('TABLE "scratch".' in line for line in made)
    assert relations(postgres) == {"people", *STORED}
    with pytest.raises(InputError, match="does not exist"):
        run(postgres.db, scratch_schema="absent")


def test_into_another_database_is_refused(engine):
    fill(engine)
    with pytest.raises(InputError, match="no such schema"):
        run(engine.db, into="other.public.m")


def test_a_partitioned_table_gives_the_plain_tables_result(postgres):
    fill(postgres)
    postgres.sql("""
        CREATE TABLE parts (LIKE people) PARTITION BY LIST (x1);
        CREATE TABLE part_1 PARTITION OF parts FOR VALUES IN (1);
        CREATE TABLE part_2 PARTITION OF parts DEFAULT;
        INSERT INTO parts TABLE people
    """)
    assert_same(run(postgres.db, "parts", into="n"), run(postgres.db))
    with (
        after("engine.try_lock", lambda: postgres.sql("TRUNCATE part_1")),
        pytest.raises(DatabaseError, match="parts was rebuilt"),
    ):
        run(postgres.db, "parts")


def test_a_read_only_session_can_load_but_not_match(postgres):
    stored(postgres)
    db = f"{postgres.db}?options=-c default_transaction_read_only=on"
    check_invariants(ame_sql.load("m", db))
    for into in ("m", None):
        with pytest.raises(InputError, match="read-only"):
            run(db, into=into)


def test_a_read_only_session_learns_a_rule_from_kept_columns_alone(postgres):
    ame_sql.simulate(600, covariates=3, db=postgres.db, into="people")
    m = ame_sql.exact("people", db=postgres.db, covariates="all", keep=["x1"], into="m")
    reader = ame_sql.load("m", f"{postgres.db}?options=-c default_transaction_read_only=on")
    options = {"method": "cart", "cost": 5.0}
    assert reader.policy(features=["x1"], **options).reward == pytest.approx(
        m.policy(features=["x1"], **options).reward
    )
    with pytest.raises(InputError, match=r"^The connection is read-only"):
        reader.policy(features=["x2"], **options)


def test_a_read_only_duckdb_file_can_be_matched_and_loaded(duck):
    stored(duck)
    Path(duck.db).chmod(0o444)
    with duckdb.connect(duck.db, read_only=True) as connection:
        for db in (duck.db, connection):
            with run(db, into=None) as result:
                assert_same(result, ame_sql.load("m", db))
            with pytest.raises(InputError, match="read-only"):
                run(db)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["memory", "main", "temp", "it's a.file"])
def test_a_duckdb_file_may_have_any_name(tmp_path, name):
    path = tmp_path / f"{name}.duckdb"
    ame_sql.simulate(200, covariates=4, db=path, into="people")
    expected = run(path)
    with run(path, into=None) as result:
        assert_same(result, expected)
        assert result.matched_data().equals(expected.matched_data())


@pytest.mark.skipif(not server.PGBOUNCER, reason="PgBouncer was not tested: install pgbouncer.")
def test_it_works_through_pgbouncer_in_transaction_mode(postgres):
    fill(postgres)
    expected = run(postgres.db, into="direct")
    with server.pooler(postgres.db) as db:
        pooled = Postgres(db)
        connect = partial(psycopg.connect, db, application_name="other")
        with connect() as first, connect() as second:  # two backends, which then take turns
            before = [settings_of(first), settings_of(second)]
        with pooled.connect() as connection:
            for each in (db, connection, db, connection):
                assert_same(run(each, **LIMITS), expected, ["units"])
        loaded = ame_sql.load("m", db)
        assert_same(loaded, expected)
        assert loaded.matched_data().equals(expected.matched_data())
        assert_same(run(db, ame_sql.simulate(400, covariates=4)), expected, ["groups"])
        with pytest.raises(InputError, match=r"PgBouncer.*into"):
            run(db, into=None)
        ame_sql.drop("m", db)
        with connect() as first, connect() as second:
            assert [settings_of(first), settings_of(second)] == before
    assert not relations(postgres) & STORED
    assert postgres.sql(f"SELECT pid FROM pg_locks WHERE {OUR_LOCKS}") == []


# Callers' connections

OUR_LOCKS = (
    "locktype = 'advisory' "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


def settings_of(connection):
    """A connection's settings and temporary objects."""
    if isinstance(connection, duckdb.DuckDBPyConnection):
        queries = [
            "SELECT name, value FROM duckdb_settings()",
            "SELECT table_name FROM information_schema.tables WHERE table_catalog = 'temp'",
        ]
    else:
        queries = [
            "SELECT name, setting FROM pg_settings",
            "SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()",
            "SELECT name FROM pg_prepared_statements",
        ]
    return [connection.execute(query).fetchall() for query in queries]


@contextmanager
def lent(kind, url):
    """What a caller passes as db, and the psycopg connection beneath it."""
    if kind in ("engine", "connection"):
        pool = sa.create_engine(sa.make_url(url).set(drivername="postgresql+psycopg"), pool_size=1)
        with pool.connect() as connection:
            beneath = connection.connection.driver_connection
            if kind == "connection":
                yield connection, beneath
        if kind == "engine":
            yield pool, beneath
            assert pool.pool.checkedout() == 0
        pool.dispose()
        return
    options = {"autocommit": {"autocommit": True}, "dict": {"row_factory": dict_row}}.get(kind, {})
    with psycopg.connect(url, **options) as connection:
        yield connection, connection


def use_every_way(db, expected):
    assert_same(run(db, **LIMITS), expected, ["units"])
    assert_same(ame_sql.load("m", db), expected, ["groups", "effects"])
    with run(db, ame_sql.simulate(400, covariates=4), into=None, **LIMITS) as result:
        assert_same(result, expected, ["groups"])
    with pytest.raises(InputError, match="unique"):
        run(db, id="x3", **LIMITS)
    with after("data/counts", interrupt), pytest.raises(KeyboardInterrupt):
        run(db, **LIMITS)


@pytest.mark.parametrize("kind", ["plain", "autocommit", "dict", "engine", "connection"])
def test_a_postgres_connection_is_left_as_found(postgres, kind):
    fill(postgres)
    expected = run(postgres.db, into="expected")
    with lent(kind, postgres.db) as (db, connection):

        def state():
            assert connection.info.transaction_status == TransactionStatus.IDLE
            with connection.transaction():
                return settings_of(connection), connection.autocommit, connection.row_factory

        connection.execute("SET work_mem = '7MB'; SET DateStyle = German; SET jit = on")
        connection.commit()
        before = state()
        use_every_way(db, expected)
        assert state() == before
        assert postgres.sql(f"SELECT pid FROM pg_locks WHERE {OUR_LOCKS}") == []
    assert postgres.tables() >= STORED


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["RESET memory_limit", "SET memory_limit = '1GB'"])
def test_a_duckdb_connection_is_left_as_found(duck, limit):
    fill(duck)
    expected = run(duck.db, into="expected")
    with closing(duck.connect()) as connection:
        connection.execute(f"{limit}; SET threads = 3")
        before = settings_of(connection)
        use_every_way(connection, expected)
        assert settings_of(connection) == before
        connection.execute("BEGIN; ROLLBACK")  # it fails inside a transaction


@pytest.mark.slow
@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_callers_transaction_is_the_callers_to_end(engine, end):
    fill(engine)
    expected = run(engine.db, into="expected")
    before = engine.tables()
    with closing(engine.connect()) as connection:
        connection.execute("BEGIN; CREATE TABLE mine AS SELECT * FROM people")
        settings = settings_of(connection)
        run(connection, "mine", keep=["x3"])
        use_every_way(connection, expected)
        assert settings_of(connection) == settings
        assert engine.tables() == before
        connection.execute(end)
    assert engine.tables() == before | ({"mine", *STORED} if end == "COMMIT" else set())


def test_half_a_publish_cannot_be_committed_by_the_caller(engine):
    before = stored(engine)
    with closing(engine.connect()) as connection:
        settings = settings_of(connection)
        connection.execute("BEGIN")
        with after(PUBLISH[engine.name], interrupt, 3), pytest.raises(KeyboardInterrupt):
            run(connection, **OTHER_COVARIATES, **LIMITS)
        connection.execute("COMMIT")
        assert settings_of(connection) == settings
    assert contents(engine) == before


def test_a_failed_statement_does_not_abort_a_postgres_callers_transaction(postgres):
    fill(postgres)
    with psycopg.connect(postgres.db) as connection:
        connection.execute("CREATE TABLE mine ()")
        with pytest.raises(DatabaseError, match="division by zero"):
            run(connection, "SELECT * FROM people WHERE 1 / (id - 9) < 5")
    assert postgres.tables() == {"people", "mine"}


def test_a_failed_or_closed_connection_is_a_clear_error(postgres):
    with psycopg.connect(postgres.db) as connection:
        with pytest.raises(psycopg.DataError):
            connection.execute("SELECT 1 / 0")
        with pytest.raises(DatabaseError, match="Roll it back"):
            run(connection)
        connection.rollback()
    with pytest.raises(DatabaseError, match="closed"):
        run(connection)


def test_a_transaction_that_sqlalchemy_has_only_just_begun_is_not_committed(postgres):
    fill(postgres)
    with lent("connection", postgres.db) as (db, _), run(db, into=None) as result:
        for work in (lambda: run(db), lambda: result.matched_data(into="rows")):
            transaction = db.begin()
            work()
            transaction.rollback()
            assert postgres.tables() == {"people"}


# Credentials


def urls(role, place):
    return [
        f"postgresql://{role.name}:{PASSWORD}@{place}",
        f"postgres://{role.name}:{quote(PASSWORD, safe='')}@{place}?application_name=a@b",
        f"postgresql+psycopg://{role.name}@{place}?password={PASSWORD}&connect_timeout=20",
        f"postgresql://{place}?user={role.name}&password={quote(PASSWORD, safe='')}",
    ]


def test_a_password_works_in_any_spelling_and_is_never_shown(postgres, role, caplog):
    role.grant("ALL ON SCHEMA public")
    role.grant("SELECT ON people")
    caplog.set_level(logging.DEBUG)
    for db in [*urls(role, role.place), role.url]:
        result = run(db)
        assert len(result.units()) == 400
        shown = [result, result.to_dict(), vars(result), contents(postgres), caplog.text]
        assert not leaks(repr(shown))


def test_credentials_come_from_the_environment(postgres, role, monkeypatch):
    role.grant("ALL ON SCHEMA public")
    role.grant("SELECT ON people")
    monkeypatch.setenv("AME_SQL_DB", role.db)
    run(None)
    assert postgres.sql("SELECT tableowner FROM pg_tables WHERE tablename = 'm_run'") == [
        (role.name,)
    ]
    url = role.url
    login = {"HOST": url.host, "PORT": url.port, "DATABASE": url.database, "USER": role.name}
    for name, value in (login | {"PASSWORD": PASSWORD}).items():
        monkeypatch.setenv(f"PG{name}", str(value))
    assert len(ame_sql.load("m", "postgresql://").units()) == 400


def test_no_failure_shows_a_password(postgres, role, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    closed = f"127.0.0.1:{server.free_port()}/db"
    url = f"postgresql://{role.name}:{PASSWORD}@{closed}"
    targets = [
        *urls(role, closed),
        *urls(role, f"{role.place}_absent"),
        *urls(role, "127.0.0.1:port/db"),
        role.db.replace("Xyzzy", "Xyzzy2"),
        f"{url}?unknown=1",
        f"{url}?sslmode=unknown",
        f"jdbc:{url}",
        f" {url}",
        url.replace("//", "/"),
        url.replace("postgresql", "mysql"),
        "postgresql://127.0.0.1:Xyzzy/db",
        "sslmode=disable password=Xyzzy host=127.0.0.1",
        sa.create_engine(role.url.set(drivername="postgresql+psycopg", database="absent")),
    ]
    for options in [*({"db": db} for db in targets), {"db": postgres.db, "source": url}]:
        with pytest.raises(AmeError) as failure:
            run(**options)
        assert not leaks("".join(traceback.format_exception(failure.value)) + repr(failure.value))
    assert not leaks(caplog.text)
    assert os.listdir() == []


def test_an_unreachable_database_gives_one_message_and_status_1():
    db = f"postgresql://me:{PASSWORD}@127.0.0.1:{server.free_port()}/db"
    done = cli("exact", "people", "--covariates", "x1", "--db", db)
    assert (done.returncode, done.stdout) == (1, "")
    (message,) = done.stderr.splitlines()
    assert message.startswith("Error: Could not connect")
    assert not leaks(message)


# Limits


@pytest.mark.slow
def test_statement_timeout_ends_a_statement_and_keeps_the_result(engine):
    before = stored(engine)
    with pytest.raises(DatabaseError, match=r"db/copy.*statement_timeout \(1.5 s\)"):
        run(engine.db, ENDLESS[engine.name], statement_timeout=1.5)
    assert contents(engine) == before


def test_memory_and_threads_are_in_force_during_the_statements(engine):
    fill(engine)
    memory, workers, expected = {
        "duckdb": ("memory_limit", "threads", ["128.0 MiB", "5"]),
        "postgres": ("work_mem", "max_parallel_workers_per_gather", ["128MB", "4"]),
    }[engine.name]
    source = (
        f"SELECT *, current_setting('{memory}') AS memory, "
        f"CAST(current_setting('{workers}') AS text) AS workers FROM people"
    )
    result = run(engine.db, source, keep=["memory", "workers"], memory_limit="128MiB", threads=5)
    assert list(result.units().loc[0, ["memory", "workers"]]) == expected


def test_too_little_memory_is_an_error_that_keeps_the_result(duck):
    before = stored(duck)
    with pytest.raises(DatabaseError, match="Out of Memory"):
        run(duck.db, memory_limit="0.2MB")
    assert contents(duck) == before


def test_threads_bounds_numpy_during_the_run_only(engine):
    def counts():
        return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}

    fill(engine)
    before, during = counts(), {}
    with after("data/counts", lambda: during.update(counts())):
        run(engine.db, threads=1)
    assert set(during.values()) == {1}
    assert counts().items() >= before.items()
