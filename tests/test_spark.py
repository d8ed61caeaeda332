"""What is particular to Spark. The tests marked `spark` in other files run on it as well."""

import json
import logging
import re
import signal
import subprocess

import pandas as pd
import pytest

import ame_sql
from ame_sql import DatabaseError, InputError
from tests.server import free_port
from tests.support import COMMAND, COVARIATES, assert_same, cli, read

DATA = read()
FEW = {"covariates": ["region", "plan"]}
PUBLIC = {f"m_{name}" for name in ("units", "groups", "members", "iterations", "effects")}
PUBLIC |= {"m_balance", "m_run", "m_codes"}


class AfterEachStatement(logging.Handler):
    def __init__(self, action):
        super().__init__()
        self._action = action

    def emit(self, record):
        self._action(record.args[0])


@pytest.fixture
def after_each_statement(caplog):
    logger, before = logging.getLogger("ame_sql.sql"), []
    caplog.set_level(logging.DEBUG, logger.name)

    def watch(action):
        logger.handlers[:] = [*before, AfterEachStatement(action)] if action else before

    yield watch
    watch(None)


def test_every_kind_of_source_gives_duckdb_s_result(spark, tmp_path):
    expected = ame_sql.exact(DATA, **FEW)
    frame = spark.db.table(spark.put("data", DATA))
    frame.write.partitionBy("plan").parquet(str(tmp_path / "parts"))
    DATA.to_csv(tmp_path / "data.csv", index=False)
    with ame_sql.exact(frame, **FEW) as result:  # its own session is the default
        assert_same(result, expected, ["units"])
    (nested := tmp_path / "[nested]" / "below").mkdir(parents=True)
    DATA[::2].to_parquet(nested / "a.parquet", index=False)
    DATA[1::2].to_parquet(nested.parent / "b.parquet", index=False)
    paths = (f"file://{tmp_path}/parts", tmp_path / "parts", nested.parent, tmp_path / "data.csv")
    for source in (*paths, "SELECT * FROM `data`"):
        with ame_sql.exact(source, db=spark.db, **FEW) as result:
            assert_same(result, expected, ["effects", "balance"])
    assert spark.tables() == {"data"}


def test_the_analyses_and_the_report_are_duckdb_s(spark, duck, tmp_path):
    options = {"covariates": COVARIATES, "max_iterations": 2}
    expected = ame_sql.flame(duck.put("data", DATA), db=duck.db, into="m", **options)
    ame_sql.flame(spark.put("data", DATA), db=spark.db, into="m", **options)
    result = ame_sql.load("m", db=spark.db)
    assert_same(result, expected)
    for ask in (
        lambda m: m.effects(by="plan"),
        lambda m: m.balance(["outcome"], ecdf=True),
        lambda m: m.sensitivity(2).bounds,
        lambda m: m.regress(),
        lambda m: m.matched_data(),
        lambda m: pd.read_parquet(m.export(tmp_path / "out")[0]),
    ):
        frames = (ask(each).drop(columns="run_id", errors="ignore") for each in (result, expected))
        pd.testing.assert_frame_equal(*frames, rtol=1e-9, check_dtype=False)
    ours, theirs = (m.report(tmp_path / "m.html").read_text() for m in (result, expected))
    assert ours.count("<img") == theirs.count("<img") > 2
    assert re.findall("<td.*?</td>", ours) == re.findall("<td.*?</td>", theirs) != []
    for refused in (result.sql, result.policy):
        with pytest.raises(InputError, match=f"{refused.__name__} does not run on Spark"):
            refused()


def test_the_session_s_settings_change_nothing_and_are_kept(spark):
    moments = pd.Timestamp("2024-11-03 04:30", tz="UTC") + pd.to_timedelta(DATA.id % 4, unit="h")
    data = DATA.assign(
        at=moments,  # an hour that New York has twice
        since=moments.dt.tz_localize(None),
        share=(DATA.id % 3 / 10).astype("float32"),
        text=[["${env:HOME}", "a\\'b", "1"][n % 3] for n in DATA.id // 7],
    )
    options = {
        "covariates": ["at", "since", "share", "text"],
        "bins": {"since": ["2024-11-03 06:00"]},
    }
    spark.put("data", data)
    for key, value in {
        "spark.sql.ansi.enabled": "false",
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.legacy.statisticalAggregate": "true",
    }.items():
        spark.db.conf.set(key, value)
    before = spark.db.conf.getAll
    assert_same(ame_sql.exact("data", db=spark.db, **options), ame_sql.exact(data, **options))
    assert spark.db.conf.getAll == before


def test_a_reader_sees_one_whole_result_after_every_statement(spark, after_each_statement):
    """So would one after a run that was killed there."""
    seen, reader = [], spark.db.newSession()

    def look(step):
        if (
            step.startswith(("result/", "engine.view", "engine.switch", "db/drop"))
            and step != last[0]
        ):
            seen.append(tuple(reader.sql(query).first()))
        last[0] = step

    last, names = [None], ("units", "members", "groups")
    counts = ", ".join(f"(SELECT count(*) FROM {spark.schema}.m_{name})" for name in names)
    query = f"SELECT n_rows, n_groups, {counts} FROM {spark.schema}.m_run"
    ame_sql.exact(DATA[:200], db=spark.db, into="m", **FEW)
    old = tuple(reader.sql(query).first())
    after_each_statement(look)
    other = DATA.assign(id=DATA.id.astype(str))  # other rows, in other columns
    result = ame_sql.exact(other, db=spark.db, into="m", covariates=["device"], keep=["plan"])
    after_each_statement(None)
    new = seen[-1]
    assert (old[0], new[0], new[2]) == (200, len(DATA), len(DATA))
    assert seen == [old] * seen.index(new) + [new] * (len(seen) - seen.index(new))
    assert seen.index(new) > 8
    assert list(result.units().plan) == list(other.sort_values("id").plan)

    ame_sql.exact(DATA, db=spark.db, into="m", **FEW)
    assert len(spark.tables() - PUBLIC) == 1 + 2 * 8  # the switch, and the last two versions
    with pytest.raises(DatabaseError, match="has since been replaced"):
        result.units()
    spark.put("m_ame_mine", DATA[:1])
    ame_sql.drop("m", db=spark.db)
    assert spark.tables() == {"m_ame_mine"}


def test_a_killed_command_leaves_the_old_result(spark):
    into, source = f"{spark.schema}.m", f"{spark.schema}.{spark.put('data', DATA)}"
    old = ame_sql.exact(source, db=spark.url, into=into, **FEW)
    arguments = ["exact", source, "--db", spark.url, "--into", into, "--covariates", "device"]
    with subprocess.Popen([*COMMAND, *arguments, "--show-sql"], stderr=subprocess.PIPE) as run:
        assert any(line.startswith(b"-- result/members") for line in run.stderr)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    assert_same(ame_sql.load(into, db=spark.db), ame_sql.exact(DATA, **FEW), ["members", "effects"])
    done = cli(*arguments, "--json")
    assert json.loads(done.stdout)["run_id"] != old.run().run_id[0]


def test_scratch_tables_can_be_kept_in_a_schema(spark, after_each_statement):
    options = {"covariates": COVARIATES, "max_iterations": 2}
    during, reader = set(), spark.db.newSession()
    listing = f"SHOW TABLES IN {spark.schema}"
    after_each_statement(
        lambda step: (
            step == "ame/match" and during.update(t[1] for t in reader.sql(listing).collect())
        )
    )
    result = ame_sql.flame(DATA, db=spark.db, scratch_schema=spark.schema, into="m", **options)
    after_each_statement(None)
    assert_same(result, ame_sql.flame(DATA, **options), ["units"])
    assert any(name.endswith("_patterns") for name in during)
    assert all(name.startswith("m_") for name in spark.tables())


def test_a_statement_past_its_time_is_stopped(spark):
    endless = (
        "SELECT *, 1 AS treated, 1 AS outcome, 1 AS x FROM range(10000000000000) WHERE hash(id) = 1"
    )
    with pytest.raises(DatabaseError, match="statement_timeout"):
        ame_sql.exact(endless, db=spark.db, covariates=["x"], statement_timeout=1)
    assert not spark.tables()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        *[
            (name, {}, f"{name} does not run on Spark")
            for name in ("nearest", "optimal", "shuffle")
        ],
        ("aipw", {}, "aipw does not run on Spark"),
        ("from_groups", {"group": "plan"}, "from_groups does not run on Spark"),
        ("exact", {"threads": 2}, "threads does not apply to Spark"),
        ("exact", {"scratch_schema": "default"}, "scratch_schema needs into"),
        ("exact", {"into": "nowhere.m"}, "no such schema"),
        ("exact", {"into": "größe"}, "only letters, digits and _"),
        ("exact", {"into": "my"}, "my_units exists and was not made by ame_sql"),
        ("exact", {"source": "my_unit"}, "Did you mean 'my_units'"),
        ("exact", {"source": "s3://bucket/data.csv"}, "Only Parquet is read from a URL"),
    ],
)
def test_what_spark_cannot_do_is_refused_before_any_work(spark, method, options, message):
    spark.sql("CREATE VIEW my_units AS SELECT 1 AS id")
    with pytest.raises(InputError, match=message):
        getattr(ame_sql, method)(**{"source": DATA, "db": spark.db, **FEW} | options)
    assert spark.tables() == {"my_units"}


def test_the_files_of_a_delta_table_are_not_taken_for_its_rows(spark, tmp_path):
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "day=1").mkdir()
    DATA.to_parquet(tmp_path / "day=1" / "part.parquet")
    for below in ("", "/day=1", "/*/*.parquet", "/day=1/part.parquet"):
        for scheme in ("", "file://") if below else ("file://",):  # a folder here is read here
            with pytest.raises(InputError, match="include deleted rows"):
                ame_sql.exact(f"{scheme}{tmp_path}{below}", db=spark.db, **FEW)


def test_a_folder_that_spark_would_read_in_part_is_refused(spark, tmp_path):
    (tmp_path / "later").mkdir()
    DATA[::2].to_parquet(tmp_path / "a.parquet")
    DATA[1::2].to_parquet(tmp_path / "later" / "b.parquet")
    with pytest.raises(InputError, match="would skip files"):
        ame_sql.exact(f"file://{tmp_path}", db=spark.db, **FEW)


def test_bytes_that_are_not_text_stay_apart_and_floats_keep_their_labels(spark):
    data = DATA.assign(code=[bytes([200 + n % 3]) for n in DATA.id], share=(DATA.id % 2 / 10))
    source = spark.put("data", data.astype({"share": "float32"}))
    shared = ame_sql.exact(source, db=spark.db, covariates=["code", "share"]).groups().covariates
    assert {tuple(json.loads(each).values()) for each in shared} == {
        (code, share) for code in ("0xC8", "0xC9", "0xCA") for share in (0, 0.1)
    }


def test_a_server_that_is_not_there_gives_one_message_without_the_token(spark):
    url = f"sc://127.0.0.1:{free_port()}/;token=hunter2"
    done = cli("exact", "data", "--db", url, "--covariates", "all")
    assert (done.returncode, "hunter2" in done.stderr) == (1, False)
    assert done.stderr.splitlines()[-1].startswith("Error: Could not connect to Spark")
    with pytest.raises(DatabaseError, match="not of the form") as refusal:
        ame_sql.exact("data", db=f"{url}==", **FEW)
    assert "hunter2" not in str(refusal.value)
