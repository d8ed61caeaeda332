"""Job files, dry runs and gates: what an unattended run relies on."""

import json
import secrets

import pytest
from sqlalchemy import make_url

import ame_sql
from ame_sql.settings import METHODS
from tests.support import COVARIATES, assert_same, cli, invoke, read


@pytest.fixture
def job(tmp_path):
    """Writes a job file, in a folder of its own. JSON's scalars and lists are TOML's too."""
    (tmp_path / "jobs").mkdir()

    def write(tail="", **keys):
        keys = {"method": "flame", "source": "people", "covariates": COVARIATES} | keys
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]
        path = tmp_path / "jobs/job.toml"
        path.write_text("\n".join([*lines, tail]))
        return path

    return write


def test_a_job_gives_what_its_keywords_give(engine, job, monkeypatch):
    engine.put("people", read())
    for name, value in {"WAREHOUSE": engine.db, "SEED": "3", "STAGE": "prod"}.items():
        monkeypatch.setenv(name, value)
    keys = {"db": "${WAREHOUSE}", "seed": "${SEED}", "into": "${STAGE}_m", "replace": True}
    done = invoke("run", job("[bins]\ntenure = [2]", method="dame", **keys), "--json", "--show-sql")
    options = {"covariates": COVARIATES, "seed": 3, "replace": True, "bins": {"tenure": [2]}}
    expected = ame_sql.dame("people", db=engine.db, into="expected", **options)
    assert_same(ame_sql.load("prod_m", engine.db), expected)
    assert len(json.loads(done.stdout)["effects"]) == 3
    assert "Round 1:" in done.stderr
    assert "CREATE" in done.stderr


def test_paths_are_relative_to_the_job_and_flags_to_the_shell(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("people", "holdout"):
        read().to_csv(f"jobs/{name}.csv", index=False)
    job(source="people.csv", holdout="holdout.csv", db="w.duckdb", into="m", out="o", format="csv")
    invoke("run", "jobs/job.toml")
    invoke("run", "jobs/job.toml", "--out", "here", "--format", "parquet")
    for made in ("jobs/w.duckdb", "jobs/o/units.csv", "here/units.parquet"):
        assert (tmp_path / made).is_file()


def test_none_stands_for_no_outcome_and_two_dollars_for_one(duck, job):
    duck.put("people", read().rename(columns={"plan": "${plan}"}))
    path = job(method="exact", db=duck.db, outcome="none", covariates=["$${plan}"])
    found = json.loads(invoke("run", path, "--json").stdout)
    assert (found["effects"], found["columns"]["matched_on"]) == ([], ["${plan}"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"method": None}, f"needs a method.*{next(iter(METHODS))}"),
        ({"method": "flme"}, "Did you mean 'flame'"),
        ({"method": 3}, "no method 3"),
        ({"treatmnt": "x"}, "no option 'treatmnt'. Did you mean 'treatment'"),
        ({"formt": "csv"}, "Did you mean 'format'"),
        ({"flame_iterations": 1}, "belongs to 'dame'"),
        ({"covariates": None}, "covariates is required"),
        ({"epsilon": "high"}, "epsilon must be a number"),
        ({"format": "csv"}, "with out"),
        ({"out": "job.toml"}, "out: .* is not a folder"),
        ({"db": "${AME_TEST_UNSET}"}, "db needs the environment variable AME_TEST_UNSET"),
        ({"source": "SELECT '${AME_TEST_TOKEN}'"}, "source: AME_TEST_TOKEN looks like a secret"),
        ({"db": "${AME_TEST_TOKEN}", "into": None}, r"no DuckDB file '.*\$\{AME_TEST_TOKEN\}'"),
        ({"source": "ref('people')"}, "no dbt manifest"),
        ({"tail": "seed = one"}, "not valid TOML.*line 6"),
    ],
)
def test_a_bad_job_is_refused_before_any_work(job, monkeypatch, keys, message):
    monkeypatch.setenv("AME_TEST_TOKEN", "hunter2")
    path = job(**{"db": "w.duckdb", "into": "m"} | keys)
    with pytest.raises(ame_sql.InputError, match=message) as refusal:
        invoke("run", path)
    assert "hunter2" not in str(refusal.value)
    assert list(path.parent.iterdir()) == [path]


def test_a_job_that_is_not_there_is_named(tmp_path):
    with pytest.raises(ame_sql.InputError, match=r"Could not read the job '.*absent\.toml'"):
        invoke("run", tmp_path / "absent.toml")


@pytest.fixture
def reader(postgres, monkeypatch):
    """A role that may read `people`, and its URL with the password left to a variable."""
    role, password = f"reader_{secrets.token_hex(4)}", "hunter2 @/%41#?:hunter3"
    postgres.put("people", read())
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    postgres.sql(f"REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT SELECT ON people TO {role}")
    monkeypatch.setenv("LOGIN", password)
    url = make_url(postgres.db)
    yield role, f"postgresql://{role}:${{LOGIN}}@{url.host}:{url.port}/{url.database}"
    postgres.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_a_password_reaches_neither_the_output_nor_the_run(postgres, reader, job):
    role, url = reader
    postgres.sql(f"GRANT CREATE ON SCHEMA public TO {role}")
    path = job(db=url, into="m")
    seen = [invoke("run", path, "--show-sql", "--json", *dry).output for dry in ([], ["--dry-run"])]
    seen.append(str(postgres.sql("SELECT * FROM m_run")))
    with pytest.raises(ame_sql.DatabaseError, match="Could not connect") as failure:
        invoke("run", job(db=f"{url}_absent"))
    assert "hunter" not in "".join([*seen, str(failure.value)])


def test_a_dry_run_names_a_missing_privilege(postgres, reader, job):
    def check(grant, **keys):
        with pytest.raises(ame_sql.DatabaseError, match=f"GRANT {grant}"):
            invoke("run", job(db=reader[1], **keys), "--dry-run")

    postgres.put("hidden", read())
    check("USAGE, CREATE ON SCHEMA public", into="m")
    check("USAGE, CREATE ON SCHEMA public", scratch_schema="public")
    check("SELECT ON public.hidden", holdout="hidden")
    postgres.sql(f"REVOKE TEMPORARY ON DATABASE {make_url(postgres.db).database} FROM PUBLIC")
    check("TEMPORARY")


def test_a_dry_run_prints_the_plan_and_changes_nothing(engine, tmp_path):
    def state():
        return engine.tables(), {path: path.read_bytes() for path in tmp_path.iterdir()}

    engine.put("people", read())
    ame_sql.exact("people", db=engine.db, covariates="plan", into="old")
    before = state()
    flags = ["flame", "people", "--db", engine.db, "--covariates", "all", "--dry-run"]
    plan = json.loads(invoke(*flags, "--into", "new", "--out", tmp_path / "o", "--json").stdout)
    assert (plan["id"], plan["covariates"], plan["replaces"]) == ("id", COVARIATES, [])
    assert plan["creates"][0].endswith(".new_units")
    assert plan["files"][0] == str(tmp_path / "o/units.parquet")
    lines = invoke(*flags, "--into", "old", "--max-smd", "0.1").stdout.splitlines()
    assert any("replaces" in line and "old_units" in line for line in lines)
    assert "  gates      max_smd = 0.1" in lines
    assert state() == before


def test_a_dry_run_makes_no_duckdb_file(job):
    path = job(source="people.csv", db="new.duckdb", into="m", out="files")
    read().to_csv(path.with_name("people.csv"), index=False)
    assert "m_units" in invoke("run", path, "--dry-run").stdout
    assert {each.name for each in path.parent.iterdir()} == {"job.toml", "people.csv"}
    with pytest.raises(ame_sql.InputError, match=r"db: .* is not a folder"):
        invoke("run", job(source="people.csv", db="absent/new.duckdb", into="m"), "--dry-run")


def test_a_dry_run_checks_columns_and_names(engine, job):
    engine.put("people", read())
    engine.put("thin_units", read().drop(columns="plan"))
    for keys, message in [
        ({"covariates": ["regoin"]}, "Did you mean 'region'"),
        ({"holdout": "thin_units"}, "holdout: there is no column 'plan'"),
        ({"tail": "bins = {region = 3}"}, "not a number or date column"),
        ({"tail": "bins = {tenure = ['soon']}"}, "must be numbers"),
        ({"tail": "weights = {regoin = 1}"}, "weights: 'regoin' is not a covariate"),
        ({"into": "thin"}, "not made by ame_sql"),
        ({"into": "absent.m"}, "no such schema"),
    ]:
        with pytest.raises(ame_sql.InputError, match=message):
            invoke("run", job(db=engine.db, **keys), "--dry-run")


@pytest.mark.slow
def test_a_failed_gate_exits_3_and_keeps_the_previous_result(engine, job, tmp_path):
    engine.put("people", read())
    keys = {"db": engine.db, "into": "m", "out": "files", "method": "exact"}
    invoke("run", job(covariates=["plan"], min_matched_share=0.99, **keys))

    def state():
        files = {path: path.read_bytes() for path in (tmp_path / "jobs/files").iterdir()}
        return engine.sql("SELECT * FROM m_run"), engine.tables(), files

    before = state()
    done = cli("run", job(min_matched_share=0.99, **keys), "--json")
    assert (done.returncode, json.loads(done.stdout)["into"]) == (3, None)
    assert "below min_matched_share" in done.stderr
    assert state() == before
