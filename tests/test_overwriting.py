"""No writer replaces what a run reads, or writes where the next run would read it."""

import json
import os
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import ame_sql
from ame_sql import InputError
from tests.support import invoke, printed, read
from tests.test_package import restore

CSV = "id,x,treated,outcome\n1,a,1,3\n2,a,0,1\n3,b,1,9\n"
ROLES = {"id": "id", "covariates": ["x"]}
FLAGS = ["--id", "id", "--covariates", "x"]
FILE = "d/units.csv"  # where an export to d would go
REWARDS = pd.DataFrame({"id": range(20), "x": range(20), "a": 10.0, "b": map(float, range(20))})
RULE = {"id": "id", "features": ["x"], "rewards": ["a", "b"], "depth": 1}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("d", "links", "elsewhere"):
        os.mkdir(folder)
    Path(FILE).write_text(CSV)
    os.symlink(tmp_path / FILE, "links/s.csv")


def refused(match="among the files to match"):
    return pytest.raises(InputError, match=match)


def job(**keys):
    Path("job.toml").write_text("\n".join(f"{k} = {json.dumps(v)}" for k, v in keys.items()))
    return "job.toml"


def check_every_writer_refuses(source, db, match="among the files to match"):
    result = ame_sql.exact(source, db=db, into="p", **ROLES)
    stored = ["p", "--db", db]
    path = job(method="exact", source=source, db=db, out="d", format="csv", **ROLES)
    for write in (
        lambda: result.matched_data(out=FILE),
        lambda: result.export("d", "csv"),
        lambda: invoke("matched-data", *stored, "--out", FILE),
        lambda: invoke("show", *stored, "--out", "d", "--format", "csv"),
        lambda: invoke("exact", source, "--db", db, *FLAGS, "--out", "d", "--format", "csv"),
        lambda: invoke("run", path),
        lambda: invoke("run", path, "--dry-run"),
    ):
        with refused(match):
            write()
    assert os.listdir("d") == ["units.csv"]
    assert Path(FILE).read_text() == CSV


# Files


@pytest.mark.slow
@pytest.mark.parametrize("source", [FILE, "d/", "d/*.csv", "links/s.csv", "links/*.csv"])
def test_a_file_is_not_replaced(engine, source):
    check_every_writer_refuses(source, engine.db)


@pytest.mark.slow
@pytest.mark.parametrize("source", [f"select * from '{FILE}'", "from 'links/*.csv'", "v", "w"])
def test_a_file_behind_a_query_or_view_is_not_replaced(duck, source):
    duck.sql(f"CREATE VIEW v AS FROM read_csv('{FILE}'); CREATE VIEW w AS FROM v")
    check_every_writer_refuses(source, duck.db)


def test_a_file_behind_a_computed_name_is_not_replaced(duck):
    check_every_writer_refuses("from read_csv('d/' || 'units.csv')", duck.db, "may read it")


def test_a_file_behind_a_relation_is_not_replaced(engine):
    relation = duckdb.connect().sql(f"from '{FILE}'").filter("id > 0")
    result = ame_sql.exact(relation, db=engine.db, into="p", **ROLES)
    for each in (result, ame_sql.load("p", engine.db)):
        with refused():
            each.export("d", "csv")
    with refused():
        result.matched_data(out=FILE)


def test_nothing_is_added_to_a_folder_that_is_read(engine):
    result = ame_sql.exact("d/", db=engine.db, into="p", **ROLES)
    for write in (
        lambda: result.matched_data(out="d/m.csv"),
        lambda: result.export("d/exports"),
        lambda: result.report("d/r.html"),
        lambda: result.plot("balance", "d/b.png"),
        lambda: invoke("report", "p", "--db", engine.db, "--out", "d/r.html"),
        lambda: invoke("show", "p", "--db", engine.db, "--report", "d/r.html"),
        lambda: invoke("run", job(method="exact", source="d/", report="d/r.html", **ROLES)),
    ):
        with refused():
            write()
    assert os.listdir("d") == ["units.csv"]


def test_a_holdout_or_members_file_is_not_replaced(engine):
    data = read()[:60]
    engine.put("data", data)
    data.assign(set=data.id // 6).to_csv(FILE, index=False)
    shared = {"db": engine.db, "into": "p", "covariates": ["region", "plan"]}
    for method, options in (
        (ame_sql.flame, {"holdout": FILE}),
        (ame_sql.from_groups, {"members": FILE, "group": "set"}),
    ):
        method("data", **shared, **options)
        with refused():
            ame_sql.load("p", engine.db).matched_data(out=FILE)


def test_a_rule_replaces_neither_its_training_file_nor_its_input(engine):
    REWARDS.to_csv("train.csv", index=False)
    REWARDS.to_csv("new.csv", index=False)
    policy = ame_sql.policy_tree("train.csv", db=engine.db, into="r", **RULE)
    for out in ("train.csv", "new.csv"):
        with refused():
            policy.predict("new.csv", out=out)
        with refused():
            invoke("predict", "r", "new.csv", "--db", engine.db, "--out", out)


def test_the_working_directory_may_change(duck):
    ame_sql.exact(f"from '{FILE}'", db=duck.db, into="p", **ROLES)
    os.chdir("elsewhere")
    with refused():
        ame_sql.load("p", duck.db).export("../d", "csv")
    assert ame_sql.load("p", duck.db).export("d", "csv")


@pytest.mark.parametrize("stand_in", [FILE, f"from '{FILE}'"])
def test_a_source_given_to_load_is_not_replaced(duck, stand_in):
    ame_sql.exact(pd.read_csv(FILE), db=duck.db, into="p", **ROLES)
    with refused():
        ame_sql.load("p", duck.db, source=stand_in).export("d", "csv")


def test_an_export_keeps_a_files_mode(engine):
    result = ame_sql.exact(FILE, db=engine.db, into="p", **ROLES)
    files = result.export("out")
    for file in files:
        file.chmod(0o600)
    result.export("out")
    invoke("show", "p", "--db", engine.db, "--out", "out")
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


@pytest.mark.parametrize(
    "source",
    [
        "from 'lake/*.parquet'",
        "from read_parquet('lake')",
        "from read_parquet(['lake/a.parquet'])",
        "v",
    ],
)
def test_a_lake_tables_files_are_refused_behind_a_query(duck, source):
    os.makedirs("lake/_delta_log")
    duck.sql(f"COPY (FROM '{FILE}') TO 'lake/a.parquet'; CREATE VIEW v AS FROM 'lake/**/*.parquet'")
    with refused("is a Delta table"):
        ame_sql.exact(source, db=duck.db, **ROLES)


# Tables


@pytest.mark.slow
@pytest.mark.parametrize("source", ["t", "select * from t", "v", "w"])
def test_a_table_is_not_replaced_by_its_matched_rows(engine, source):
    ame_sql.simulate(40, db=engine.db, into="t")
    engine.sql("CREATE VIEW v AS SELECT * FROM t; CREATE VIEW w AS SELECT * FROM v")
    result = ame_sql.exact(source, db=engine.db, into="p", id="id", covariates=["x1", "x2"])
    for name in ("t", "T", *['"T"'] * (engine.name == "duckdb")):
        with refused("which into would replace"):
            result.matched_data(into=name)
    with refused("which into would replace"):
        invoke("matched-data", "p", "--db", engine.db, "--into", "t")
    assert engine.sql("SELECT count(*) FROM t") == [(40,)]


def test_a_match_does_not_replace_the_tables_that_it_reads(engine):
    ame_sql.exact(FILE, db=engine.db, into="p", keep=["x"], **ROLES)
    engine.sql("CREATE VIEW v AS SELECT unit_id AS id, x, treated, outcome FROM p_units")
    shared = {"db": engine.db, "into": "p", **ROLES}
    for run in (
        lambda: ame_sql.exact("select * from v", **shared),
        lambda: ame_sql.flame(FILE, holdout="v", **shared),
        lambda: ame_sql.from_groups(FILE, members="p_members", group="group_id", **shared),
        lambda: invoke("exact", "v", "--db", engine.db, "--into", "p", *FLAGS),
    ):
        with refused("which into would replace"):
            run()


def test_scores_and_rules_do_not_replace_the_tables_that_they_read(engine):
    engine.put("t", REWARDS.assign(treated=REWARDS.id % 2, outcome=REWARDS.b, e=0.5))
    given = {"propensity": "e", "predictions": ["a", "b"], "db": engine.db, **ROLES}
    ame_sql.aipw("t", into="s", **given).policy(depth=1, into="r")
    reading = "select t.* from t where exists (select 1 from {})".format
    for run in (
        lambda: ame_sql.aipw(reading("s_scores"), into="s", **given),
        lambda: ame_sql.policy_tree(reading("r_value"), db=engine.db, into="r", **RULE),
        lambda: ame_sql.aipw(reading("r_value"), into="s", **given).policy(depth=1, into="r"),
        lambda: invoke("policy", "s", "--db", engine.db, "--into", "r"),
    ):
        with refused("which into would replace"):
            run()


def hidden(engine, table, id="id"):
    """A query of a table, whose inputs the engine cannot list."""
    rows = f"SELECT {id}::int AS id, x, treated::int AS treated, outcome::float8 AS outcome FROM "
    if engine.name == "duckdb":
        return f"from query('{rows}' || '{table}')"
    engine.sql(
        f"CREATE FUNCTION {table}_rows() RETURNS TABLE (id int, x text, treated int, outcome "
        f"float8) LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY EXECUTE '{rows}{table}'; END $$"
    )
    return f"select * from {table}_rows()"


def test_a_source_with_unknown_inputs_replaces_no_other_runs_table(engine):
    Path(FILE).write_text(CSV + "4,b,0,2\n")
    ame_sql.exact(FILE, db=engine.db, into="p", keep=["x"], **ROLES).matched_data(into="m")
    with refused("may read it"):
        ame_sql.exact(hidden(engine, "p_units", "unit_id"), db=engine.db, into="p", **ROLES)
    result = ame_sql.exact(hidden(engine, "m"), db=engine.db, into="q", **ROLES)
    with refused("may read it"):
        result.matched_data(into="m")


@pytest.mark.slow
@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_nightly_job_replaces_its_own_outputs(engine, is_hidden, format):
    engine.put("t", pd.read_csv(FILE))
    source = "-- nightly\n" + hidden(engine, "t") if is_hidden else "t"
    outputs = {"into": "p", "out": "out", "format": format}
    path = job(method="exact", source=source, db=engine.db, **outputs, **ROLES)
    assert printed("run", path)["n_rows"] == 3
    engine.sql("INSERT INTO t VALUES (4, 'b', 0, 2)")
    assert printed("run", path)["n_rows"] == 4
    assert duckdb.sql(f"SELECT count(*) FROM 'out/units.{format}'").fetchall() == [(4,)]


def test_a_report_is_replaced_whatever_the_source_reads(duck):
    result = ame_sql.exact("from read_csv('d/' || 'units.csv')", db=duck.db, **ROLES)
    Path("r.html").write_text("yesterday")
    assert "<html" in result.report("r.html").read_text()


# Results that did not record their inputs


def test_a_result_in_format_1_does_not_replace_its_table(engine):
    restore(engine, "dame")
    ame_sql.simulate(10, db=engine.db, into="data")
    with refused("which into would replace"):
        ame_sql.load("old", engine.db).matched_data(into="data")


def test_a_result_in_format_1_does_not_replace_its_file(duck):
    restore(duck, "dame")
    assert ame_sql.load("old", duck.db).export("out")  # its source is gone
    duck.sql(f"CREATE VIEW data AS FROM '{FILE}'")
    with refused():
        ame_sql.load("old", duck.db).export("d", "csv")
    os.chdir("elsewhere")
    with refused("may read it"):
        ame_sql.load("old", duck.db).export("../d", "csv")
    assert ame_sql.load("old", duck.db).export("../out")
