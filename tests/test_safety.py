"""Crashes, signals and other sessions, each brought about at a chosen statement."""

import hashlib
import logging
import multiprocessing
import resource
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from multiprocessing import forkserver
from pathlib import Path

import pandas as pd
import psycopg
import pytest

import ame_sql
from ame_sql import AmeError, DatabaseError, InputError
from ame_sql.store.format import LAYOUTS
from tests.server import wait_until
from tests.support import COMMAND, assert_same, check_invariants

STORED = {f"m_{table}" for table in LAYOUTS["match"].tables}
PUBLISH = {"duckdb": "engine.replace", "postgres": "engine.refill"}
ENDLESS = {
    "duckdb": "SELECT * FROM people WHERE (SELECT max(hash(i)) FROM range(1e15::int8) r(i)) > 0",
    "postgres": "SELECT * FROM people WHERE (SELECT CAST(pg_sleep(600) AS text)) = ''",
}
OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'ame_sql'"
TEXT_IDS = "SELECT id || 'a' AS id, treated, outcome, x1, x2 FROM people"
OTHER_COVARIATES = {"covariates": ["x1", "x3"]}

# Children come from a process that has done the slow imports and has never opened a database.
CHILDREN = multiprocessing.get_context("forkserver")
CHILDREN.set_forkserver_preload(
    ["ame_sql.methods", "pandas", "scipy.special", "pytest_postgresql.janitor", "sqlalchemy"]
)


def fill(engine, rows=400, into="people"):
    ame_sql.simulate(rows, covariates=4, db=engine.db, into=into)


def run(db, source="people", **options):
    options = {"covariates": ["x1", "x2"], "into": "m"} | options
    return ame_sql.exact(source, db=db, **options)


def contents(engine):
    """Every stored row of the prefix m."""
    with closing(engine.connect()) as connection:
        return {
            table: sorted(map(repr, connection.execute(f"SELECT * FROM {table}").fetchall()))
            for table in STORED
        }


def stored(engine, **options):
    fill(engine)
    run(engine.db, **options)
    return contents(engine)


def relations(postgres):
    """Unlike information_schema, this lists other sessions' temporary tables too."""
    rows = postgres.sql("SELECT relname FROM pg_class WHERE relkind = 'r' AND oid >= 16384")
    return {name for (name,) in rows}


@contextmanager
def after(step, action, nth=1):
    """Do something just after the nth statement of a step, which must come."""
    seen = []

    def notice(record):
        if record.args[0] == step:
            seen.append(record)
            if len(seen) == nth:
                action()
        return True

    logger = logging.getLogger("ame_sql.sql")
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addFilter(notice)  # a handler would hold a lock while it acts
    try:
        yield
    finally:
        logger.removeFilter(notice)
        logger.setLevel(level)
    assert len(seen) >= nth


def interrupt():
    raise KeyboardInterrupt


def _child(pipe, folder, work, step, nth, most_bytes):
    tempfile.tempdir = str(folder)
    if most_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    try:
        with after(step, lambda: (pipe.send("paused"), pipe.recv()), nth):
            work()
        pipe.send("done")
    except AmeError as error:
        pipe.send(str(error))


def heard(pipe):
    assert pipe.poll(90)
    return pipe.recv()


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The temporary folder of this process and of its children."""
    forkserver.ensure_running()  # first, since a socket's path under tmp_path would be too long
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def elsewhere(temporary):
    """Start work in another process, which pauses after a step and is killed at the end."""

    @contextmanager
    def start(work, step, nth=1, most_bytes=None):
        ours, theirs = CHILDREN.Pipe()
        arguments = (theirs, temporary, work, step, nth, most_bytes)
        child = CHILDREN.Process(target=_child, args=arguments)
        child.start()
        theirs.close()
        try:
            assert heard(ours) == "paused"
            yield lambda: (ours.send("go on"), heard(ours))[1]
        finally:
            child.kill()
            child.join()

    return start


def wait_for_server(engine):
    if engine.name == "postgres":
        wait_until(lambda: not engine.sql(f"SELECT pid {OTHERS}"))


def our_folders(temporary):
    return list(temporary.glob("ame_sql_*"))


# Crashes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "nth"),
    [("data/encode", 1), ("estimation/totals", 1), (None, 1), (None, len(LAYOUTS["match"].tables))],
)
def test_kill_9_leaves_the_previous_result_whole(engine, elsewhere, temporary, step, nth):
    before = stored(engine)
    rerun = partial(run, engine.db, keep=["x4"], **OTHER_COVARIATES)
    with elsewhere(rerun, step or PUBLISH[engine.name], nth):
        pass
    wait_for_server(engine)
    assert contents(engine) == before
    assert engine.tables() == {"people", *STORED}
    assert check_invariants(rerun()).units().x4.notna().all()
    assert our_folders(temporary) == []


@pytest.mark.slow
def test_kill_9_in_a_first_publish_leaves_no_table(engine, elsewhere):
    fill(engine)
    with elsewhere(partial(run, engine.db), "db/mark", 5):
        pass
    assert engine.tables() == {"people"}


@pytest.mark.slow
def test_kill_9_just_after_the_commit_leaves_the_new_result_whole(duck, elsewhere):
    stored(duck)
    with elsewhere(partial(run, duck.db, **OTHER_COVARIATES), "engine.commit", 2):
        pass
    assert_same(ame_sql.load("m", duck.db), run(duck.db, into=None, **OTHER_COVARIATES))


def test_kill_9_without_into_leaves_no_temporary_table(postgres, elsewhere):
    fill(postgres)
    with elsewhere(partial(run, postgres.db, into=None), "result/members"):
        pass
    wait_for_server(postgres)
    assert relations(postgres) == {"people"}


def test_the_next_run_sweeps_a_dead_runs_files_and_no_others(
    postgres, elsewhere, temporary, tmp_path
):
    fill(postgres)
    (temporary / "ame_sql_scratch_mine").mkdir()
    titled = tmp_path / "titled.csv"  # such a file is copied
    titled.write_text("A title\n" + ame_sql.simulate(200, covariates=4).to_csv(index=False))
    upload = partial(run, postgres.db, titled)
    with elsewhere(partial(upload, into="live"), "files/shapes") as resume:
        live = set(our_folders(temporary))
        with elsewhere(partial(upload, into="dead"), "files/shapes"):
            pass
        copies = list(temporary.glob("*/copy"))
        assert [path.parent.stat().st_mode & 0o777 for path in copies] == [0o700, 0o700]
        run(postgres.db)
        assert set(our_folders(temporary)) == live
        assert resume() == "done"
    assert our_folders(temporary) == [temporary / "ame_sql_scratch_mine"]


@pytest.mark.slow
def test_what_duckdb_spills_is_swept_too(duck, elsewhere, temporary):
    fill(duck)
    wide = "SELECT people.*, repeat(md5(id::text), 8000) AS padding FROM people"
    work = partial(run, duck.db, wide, keep=["padding"], memory_limit="150MB", threads=1)
    with elsewhere(work, "data/encode"):
        pass
    assert list(temporary.glob("ame_sql_*/duckdb_temp*"))
    run(duck.db)
    assert our_folders(temporary) == []
    assert list(Path(duck.db).parent.glob("warehouse*")) == [Path(duck.db)]


@pytest.mark.parametrize("step", ["data/encode", "engine.refill"])
def test_a_terminated_backend_leaves_the_previous_result_whole(postgres, step):
    before = stored(postgres)

    def terminate():
        postgres.sql(f"SELECT pg_terminate_backend(pid) {OTHERS}")
        wait_for_server(postgres)

    with after(step, terminate), pytest.raises(DatabaseError, match="connection"):
        run(postgres.db, **OTHER_COVARIATES)
    assert contents(postgres) == before
    assert relations(postgres) == {"people", *STORED}


@pytest.mark.slow
def test_a_full_disk_under_duckdb_leaves_the_previous_result_whole(duck, elsewhere):
    before = stored(duck)
    fill(duck, 5000, "more")
    with elsewhere(partial(run, duck.db, "more"), "engine.replace", most_bytes=50_000) as resume:
        assert "File too large" in resume()
    assert contents(duck) == before
    assert len(run(duck.db, "more").units()) == 5000


def test_a_full_disk_under_postgres_leaves_the_previous_result_whole(postgres):
    before = stored(postgres)
    fill(postgres, 30_000, "more")
    with postgres.connect() as connection:
        connection.execute("SET temp_file_limit = 0")
        with pytest.raises(DatabaseError, match="temp_file_limit"):
            # Checking text ids for duplicates needs more memory than this, so it spills.
            run(connection, TEXT_IDS.replace("people", "more"), memory_limit="0.1MB")
    assert contents(postgres) == before
    assert relations(postgres) == {"people", "more", *STORED}


def _export(db, folder):
    ame_sql.load("m", db).export(folder)


def test_a_full_temporary_folder_is_an_error_that_leaves_no_file(postgres, elsewhere, temporary):
    before = stored(postgres)
    download = partial(run, postgres.db, compute="local")
    for work in (download, partial(_export, postgres.db, temporary / "out")):
        with elsewhere(work, "engine.one_snapshot", most_bytes=5000) as resume:
            assert "File too large" in resume()
        assert list(temporary.rglob("*.csv")) == []
    assert contents(postgres) == before


def test_a_failed_run_removes_a_new_file_unless_something_was_stored_in_it(tmp_path):
    path, frame = tmp_path / "new.duckdb", ame_sql.simulate(200, covariates=4)
    with after("data/counts", interrupt), pytest.raises(KeyboardInterrupt):
        run(path, frame)
    assert not path.exists()
    with (
        after("data/counts", lambda: (run(path, frame, into="other"), interrupt())),
        pytest.raises(KeyboardInterrupt),
    ):
        run(path, frame)
    assert len(ame_sql.load("other", path).units()) == 200


# Signals


@contextmanager
def stuck_command(engine):
    """The command, in a statement that would not end by itself."""
    flags = ["--db", engine.db, "--covariates", "x1", "--into", "m"]
    flags += ["--show-sql"] * (engine.name == "duckdb")  # DuckDB has no other way to tell
    with subprocess.Popen(
        [*COMMAND, "exact", ENDLESS[engine.name], *flags],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # off in background jobs
    ) as child:
        try:
            if engine.name == "postgres":
                wait_until(lambda: engine.sql(f"SELECT pid {OTHERS} AND wait_event = 'PgSleep'"))
            else:
                assert any("engine.parse" in line for line in child.stderr)
                time.sleep(1)  # only look-ups come before the endless statement
            yield child
        finally:
            child.kill()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_cancels_the_running_statement(engine, number):
    before = stored(engine)
    with stuck_command(engine) as child:
        child.send_signal(number)
        _, errors = child.communicate(timeout=60)
    assert (child.returncode, errors.splitlines()[-1]) == (1, "Error: The run was interrupted.")
    assert "Traceback" not in errors
    wait_for_server(engine)
    assert contents(engine) == before


def test_the_server_ends_the_statement_of_a_killed_run(postgres):
    fill(postgres)
    with stuck_command(postgres):
        pass
    wait_for_server(postgres)
    check_invariants(run(postgres.db))


def test_an_interrupted_publish_is_undone(engine):
    before = stored(engine)
    with after(PUBLISH[engine.name], interrupt, 3), pytest.raises(KeyboardInterrupt):
        run(engine.db, **OTHER_COVARIATES)
    assert contents(engine) == before


# Other sessions and the source


@pytest.mark.slow
@pytest.mark.parametrize("source", ["people", "SELECT * FROM people"])
def test_writers_to_the_source_are_neither_seen_nor_blocked(engine, source):
    fill(engine)
    expected = run(engine.db, into="expected", bins={"x2": 2})

    def write():
        engine.sql("UPDATE people SET outcome = -outcome, x1 = x1 + 7 WHERE id % 3 = 0")
        engine.sql("DELETE FROM people WHERE id % 5 = 0")

    with after("data/quantiles", write):
        assert_same(run(engine.db, source, bins={"x2": 2}), expected)
    assert engine.sql("SELECT count(*) FROM people") == [(320,)]


@pytest.mark.parametrize(
    "rebuild",
    [
        "CREATE TABLE copy AS TABLE people; TRUNCATE people; INSERT INTO people TABLE copy",
        "CREATE TABLE copy AS TABLE people; DROP TABLE people; ALTER TABLE copy RENAME TO people",
        "ALTER TABLE people DROP x2, ADD x2 int, ADD x5 int; UPDATE people SET x2 = x3",
    ],
    ids=["truncated", "swapped", "altered"],
)
def test_a_source_rebuilt_behind_the_snapshot_is_refused(postgres, rebuild):
    fill(postgres)
    with (
        after("engine.try_lock", lambda: postgres.sql(rebuild)),
        pytest.raises(DatabaseError, match="people was rebuilt"),
    ):
        run(postgres.db)


def test_a_run_without_into_does_not_touch_a_duckdb_file(duck):
    fill(duck)
    before = hashlib.sha256(Path(duck.db).read_bytes()).digest()
    with run(duck.db, into=None) as result:
        assert len(result.matched_data())
    assert hashlib.sha256(Path(duck.db).read_bytes()).digest() == before


@pytest.mark.slow
def test_a_duckdb_file_locked_by_another_process_is_a_clear_error(duck, elsewhere):
    stored(duck)
    with elsewhere(partial(run, duck.db, **OTHER_COVARIATES), "data/counts") as resume:
        for work in (run, partial(run, into=None), partial(ame_sql.load, "m")):
            with pytest.raises(DatabaseError, match="Another process is using the file"):
                work(duck.db)
        assert resume() == "done"
    assert set(ame_sql.load("m", duck.db).balance().covariate) == {"x1", "x3"}


@pytest.mark.slow
def test_an_open_result_does_not_keep_writers_out_of_its_file(duck, elsewhere, temporary):
    fill(duck)
    with run(duck.db, into=None) as result:
        rows = result.matched_data()
        assert_same(run(duck.db), result)
        with elsewhere(partial(run, duck.db), "data/counts") as resume:
            check_invariants(result)
            with pytest.raises(DatabaseError, match="Could not open"):
                result.matched_data()
            assert resume() == "done"
        pd.testing.assert_frame_equal(result.matched_data(), rows)
        with pytest.raises(InputError, match="Store the match with into"):
            result.matched_data(into="rows")
    assert our_folders(temporary) == []


# Other sessions and the result


def test_readers_see_the_old_result_throughout_a_publish(engine):
    before, seen = stored(engine), []
    old = ame_sql.load("m", engine.db)

    def read():
        seen.append(contents(engine))
        assert_same(ame_sql.load("m", engine.db), old)

    with after(PUBLISH[engine.name], read, len(LAYOUTS["match"].tables)):
        run(engine.db, **OTHER_COVARIATES)
    assert seen == [before]
    assert contents(engine) != before


def test_an_open_reader_keeps_its_result_and_does_not_block_a_rerun(engine):
    stored(engine)
    with closing(engine.connect()) as reader:
        reader.execute(
            "BEGIN ISOLATION LEVEL REPEATABLE READ" if engine.name == "postgres" else "BEGIN"
        )
        query = "SELECT * FROM m_units ORDER BY unit_id"
        before = reader.execute(query).fetchall()
        run(engine.db, **OTHER_COVARIATES)
        assert reader.execute(query).fetchall() == before != engine.sql(query)


def test_a_second_run_on_a_prefix_is_refused_and_one_on_another_is_not(postgres, elsewhere):
    fill(postgres)
    with elsewhere(partial(run, postgres.db), "db/mark", 3) as resume:
        with pytest.raises(DatabaseError, match=r"Another run is writing public\.m\b"):
            run(postgres.db, into="PUBLIC.M")
        other = run(postgres.db, into="other")
        assert resume() == "done"
    assert_same(ame_sql.load("m", postgres.db), other)


@pytest.mark.slow
@pytest.mark.parametrize("is_first", [True, False])
def test_a_run_that_is_overtaken_does_not_mix_with_the_other(engine, is_first):
    fill(engine) if is_first else stored(engine)
    winner = []

    def overtake():
        run(engine.db, **OTHER_COVARIATES)
        winner.append(contents(engine))

    # Each of these comes after the snapshot is taken, and before any lock is.
    later = ExitStack()
    moment = after("engine.set", overtake)
    if engine.name == "duckdb":  # the first statement of the transaction that publishes
        moment = after(
            "engine.begin", lambda: later.enter_context(after("engine.find", overtake)), 2
        )
    with moment, later, pytest.raises(DatabaseError):
        run(engine.db)
    assert [contents(engine)] == winner


def test_threads_on_different_prefixes_do_not_collide(engine):
    fill(engine)
    with ThreadPoolExecutor(3) as threads:
        first, *others = threads.map(lambda into: run(engine.db, into=into), "abc")
    for other in others:
        assert_same(first, other)


def test_a_result_replaced_or_dropped_under_a_loaded_object_is_refused(engine):
    stored(engine)
    for change in (partial(run, engine.db), partial(ame_sql.drop, "m", engine.db)):
        loaded = ame_sql.load("m", engine.db)
        change()
        for read in (loaded.units, loaded.matched_data, partial(loaded.cate, 1)):
            with pytest.raises(DatabaseError, match="replaced or dropped"):
                read()


def test_a_result_that_changes_columns_in_the_middle_of_a_read_is_refused(postgres):
    stored(postgres)
    loaded = ame_sql.load("m", postgres.db)
    rerun = partial(run, postgres.db, TEXT_IDS)
    with after("result/read", rerun), pytest.raises(DatabaseError, match="m_units was rebuilt"):
        loaded.units()


def test_a_read_without_a_snapshot_notices_a_rerun(postgres):
    stored(postgres)
    with postgres.connect() as connection, connection.transaction():
        loaded = ame_sql.load("m", connection)
        with (
            after("result/read", partial(run, postgres.db, **OTHER_COVARIATES)),
            pytest.raises(DatabaseError, match="replaced or dropped"),
        ):
            loaded.units()


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        OTHER_COVARIATES,
        {"keep": ["x4"]},
        {"bins": {"x2": 2}},
        {"source": TEXT_IDS},
    ],
    ids=["covariates", "keep", "bins", "id type"],
)
def test_views_and_grants_survive_a_rerun(engine, change):
    stored(engine, keep=["x3"])
    query = "SELECT group_id, count(*) FROM {}_units GROUP BY group_id"
    engine.sql(f"CREATE VIEW sizes AS {query.format('m')}")
    if engine.name == "postgres":
        engine.sql("GRANT SELECT ON m_units TO PUBLIC")
    assert_same(run(engine.db, **change), run(engine.db, into="fresh", **change))
    assert set(engine.sql("SELECT * FROM sizes")) == set(engine.sql(query.format("fresh")))
    if engine.name == "postgres":
        assert engine.sql("SELECT has_table_privilege('public', 'm_units', 'SELECT')") == [(True,)]


@pytest.mark.parametrize("source", ["people", TEXT_IDS])
def test_a_view_on_a_column_that_must_change_keeps_the_old_result(postgres, source):
    before = stored(postgres, keep=["x3"])
    postgres.sql("CREATE VIEW report AS SELECT * FROM m_units")
    with pytest.raises(DatabaseError, match=r"view report.*previous result is kept"):
        run(postgres.db, source)
    with pytest.raises(DatabaseError, match="view report depends"):
        ame_sql.drop("m", postgres.db)
    assert contents(postgres) == before


def test_a_change_of_columns_gives_up_behind_a_reader(postgres):
    before = stored(postgres)
    with psycopg.connect(postgres.db) as reader, postgres.connect() as writer:
        reader.execute("SELECT * FROM m_units")
        writer.execute("SET lock_timeout = '50ms'")
        with pytest.raises(DatabaseError, match=r"lock timeout.*previous result is kept"):
            run(writer, keep=["x3"])
    assert contents(postgres) == before


# Tables that are not ours


def test_a_users_table_is_never_replaced_or_dropped(engine):
    stored(engine)
    engine.sql("DROP TABLE m_units; CREATE TABLE m_units AS SELECT 42 AS mine")
    before = contents(engine)
    for work in (run, partial(ame_sql.drop, "m"), lambda db: fill(engine, into="m_units")):
        with pytest.raises(InputError, match="m_units exists and was not made by ame_sql"):
            work(engine.db)
    assert contents(engine) == before


def test_a_users_table_made_during_the_run_is_never_replaced(engine):
    fill(engine)
    make = partial(engine.sql, "CREATE TABLE m_codes AS SELECT 42 AS mine")
    with after("data/counts", make), pytest.raises(AmeError, match=r"m_codes.* exists"):
        run(engine.db)
    assert engine.tables() == {"people", "m_codes"}
    assert engine.sql("SELECT * FROM m_codes") == [(42,)]


def test_a_stored_table_cannot_be_swapped_for_a_users_during_the_run(postgres):
    stored(postgres)

    def swap():
        with pytest.raises(psycopg.errors.LockNotAvailable):
            postgres.sql("SET lock_timeout = '50ms'; ALTER TABLE m_units RENAME TO old")

    with after("data/counts", swap):
        check_invariants(run(postgres.db))


def test_a_result_and_a_table_stored_on_its_own_never_replace_each_other(engine):
    before = stored(engine)
    with pytest.raises(InputError, match="for another purpose"):
        fill(engine, into="m_units")
    fill(engine, into="n_units")
    with pytest.raises(InputError, match="for another purpose"):
        run(engine.db, "n_units", into="n")
    assert contents(engine) == before


def test_a_temporary_table_that_hides_a_stored_name_is_left_alone(duck):
    fill(duck)
    with closing(duck.connect()) as connection:
        connection.execute("CREATE TEMP TABLE m_units AS SELECT 42 AS mine")
        with pytest.raises(InputError, match="not made by ame_sql"):
            run(connection)


def test_two_results_on_the_search_path_are_not_mixed(postgres):
    stored(postgres)
    postgres.sql("CREATE SCHEMA first")
    run(postgres.db, into="first.m", **OTHER_COVARIATES)
    postgres.sql("DROP TABLE first.m_effects")
    with postgres.connect() as connection:
        connection.execute("SET search_path = first, public")
        with pytest.raises(InputError, match="lost its table"):
            ame_sql.load("m", connection)
