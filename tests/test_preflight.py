"""All of a source's problems come in one error, which ends with a call that works."""

import logging
import pickle
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ame_sql
from tests.support import effect, invoke, printed

N = 600
_random = np.random.default_rng(0)
AGE, NOISE = _random.normal(40, 10, N), _random.normal(size=N)
TREATED = _random.random(N) < 0.35
CLEAN = pd.DataFrame(
    {
        "id": np.arange(N),
        "plan": _random.choice(["a", "b", "c"], N),
        "age": AGE,
        "treated": TREATED,
        "outcome": AGE / 10 + 2 * TREATED + NOISE,
    }
)
MESSY = CLEAN.assign(
    id=CLEAN.id.replace(8, 7),
    treated=np.where(TREATED, "promo's", "control"),
    outcome=CLEAN.outcome.mask(CLEAN.id < 3),
    **{"coupon, $": np.where(TREATED, NOISE, np.nan)},
    income=[f"${n * 37:,}" for n in range(N)],
    remark=[f"said {n}" for n in range(N)],
)
FOUND = ["'plna'", "id 'id'", "treated_value", "in 3 row", "'coupon, $'", "'income' holds numbers"]


def refusal(call, *arguments, **options):
    with pytest.raises(ame_sql.InputError) as caught:
        call(*arguments, **options)
    return caught.value


def notes(result):
    return " ".join(str(result).split())


@pytest.mark.slow
@pytest.mark.parametrize("compute", ["database", "local"])
@pytest.mark.parametrize("method", ["flame", "nearest", "aipw"])
def test_every_problem_is_reported_with_a_call_that_works(engine, method, compute):
    engine.put("data", MESSY)
    url = engine.db
    with pytest.raises(ame_sql.InputError, match="There are 6 problems") as caught:
        getattr(ame_sql, method)("data", db=url, covariates="all", keep=["plna"], compute=compute)
    assert [each for each in FOUND if each not in str(caught.value)] == []
    assert engine.tables() == {"data"}
    with eval(str(caught.value).splitlines()[-1]) as result:
        assert effect(result).estimate == pytest.approx(2, abs=0.5)
        assert "Set aside as free text or ids: 'remark'" in notes(result)


@pytest.mark.slow
def test_a_command_and_its_dry_run_end_with_a_command(tmp_path):
    MESSY.drop(columns="income").to_csv(path := tmp_path / "my data.csv", index=False)
    flags = ["flame", path, "--covariates", "all", "--exclude", "plna"]
    message = str(refusal(invoke, *flags))
    assert str(refusal(invoke, *flags, "--dry-run")).replace(" --dry-run", "") == message
    program, *pasted = shlex.split(message.splitlines()[-1])
    assert program == "ame-sql"
    assert "Set aside as free text or ids: 'remark'." in printed(*pasted, "--dry-run")["notes"]
    assert "ATT" in invoke(*pasted).stdout


def test_a_job_is_given_its_keys(tmp_path):
    MESSY.to_parquet(tmp_path / "data.parquet")
    job = tmp_path / "job.toml"
    job.write_text('method = "exact"\nsource = "data.parquet"\ncovariates = "all"\n')
    keys = str(refusal(invoke, "run", job)).partition("set these keys in the job:\n")[2]
    assert 'bins = {"age" = 5' in keys
    job.write_text(job.read_text() + keys)
    assert "ATT" in invoke("run", job).stdout


def test_a_problem_that_no_option_cures_hides_no_other():
    rows = MESSY.assign(treated=MESSY.plan)
    error = refusal(ame_sql.flame, rows, covariates=["age", "remark"])
    for each in ("must have two values", "free text", "id 'id'", "in 3 row", "Once the rest"):
        assert each in str(error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_stream_is_checked_as_a_whole_and_the_remedy_is_an_attribute():
    table = pa.Table.from_pandas(MESSY)
    remedy = refusal(ame_sql.flame, table.to_reader(), covariates="all").remedy
    assert effect(ame_sql.flame(table.to_reader(), covariates="all", **remedy)).estimate > 1


def test_the_call_names_a_url_that_has_a_password(postgres):
    postgres.put("data", MESSY)
    url = f"{postgres.db}{'&' if '?' in postgres.db else '?'}password=hunter2"
    with pytest.raises(ame_sql.InputError, match="db=url") as caught:
        ame_sql.flame("data", db=url, covariates="all")
    command = refusal(invoke, "flame", "data", "--db", url, "--covariates=all")
    assert "hunter2" not in f"{caught.value} {command}"
    assert "--treated-value" in str(command)


def test_a_primary_key_is_offered_for_an_id_that_repeats(engine):
    engine.put("data", CLEAN.assign(id=CLEAN.id // 2, visit=CLEAN.id % 2))
    engine.sql("ALTER TABLE data ADD PRIMARY KEY (id, visit)")
    options = {"db": engine.db, "covariates": ["plan"]}
    remedy = refusal(ame_sql.exact, "data", **options).remedy
    assert "3|1" in set(ame_sql.exact("data", **options, **remedy).units().unit_id)


@pytest.mark.parametrize("method", ["flame", "aipw"])
def test_all_sets_aside_what_cannot_be_a_covariate(engine, method):
    engine.put("data", CLEAN)
    query = "SELECT *, 'said ' || id AS remark, 1 AS one, ARRAY[id % 2] AS tags FROM data"
    run = getattr(ame_sql, method)
    result = run(query, db=engine.db, covariates="all", into="m")
    for each in ("free text or ids: 'remark'", "constant: 'one'", "nested values: 'tags'"):
        assert f"Set aside as {each}" in notes(result)
    assert effect(result).estimate == pytest.approx(effect(run(CLEAN, covariates="all")).estimate)
    if method == "flame":
        assert "remark" in result.matched_data()


AFTERWARDS = {
    "only one arm": np.where(TREATED, "sent", None),
    "determining the treatment": np.where(TREATED, np.exp(NOISE), 0),
    "determining the outcome": np.exp(CLEAN.outcome),
    "number the rows": pd.Series(TREATED).rank(method="first").astype(int),
}


@pytest.mark.parametrize("method", ["flame", "aipw"])
@pytest.mark.parametrize("sign", AFTERWARDS)
def test_a_column_that_looks_measured_afterwards_stops_the_run(method, sign):
    error = refusal(getattr(ame_sql, method), CLEAN.assign(x=AFTERWARDS[sign]), covariates="all")
    assert sign in str(error)
    assert error.remedy == {"exclude": ("x",)}


def test_the_time_of_the_event_is_measured_afterwards():
    left = CLEAN.outcome > 6
    day = pd.Series(pd.date_range("2024", periods=N)).where(left)
    rows = CLEAN.assign(outcome=left, day=day, weeks=(CLEAN.id % 99).where(left, 99))
    assert refusal(ame_sql.flame, rows, covariates="all").remedy == {"exclude": ("day", "weeks")}


def test_a_named_column_and_a_strong_confounder_are_kept():
    named = ame_sql.flame(CLEAN.assign(x=AFTERWARDS["only one arm"]), covariates=["all", "x"])
    assert set(named.balance().covariate) == {"plan", "age", "x"}
    lagged = CLEAN.assign(outcome=AGE + 2 * TREATED + NOISE / 10)
    assert effect(ame_sql.flame(lagged, covariates="all")).estimate == pytest.approx(2, abs=0.1)
    cutoff = ame_sql.flame(CLEAN.assign(treated=AGE > 45), covariates="all")
    assert "all but determined by 'age'" in notes(cutoff)


def test_a_sound_table_is_encoded_once(caplog):
    with caplog.at_level(logging.DEBUG, "ame_sql.sql"):
        ame_sql.exact(CLEAN, covariates="all", bins=3)
    assert caplog.text.count("-- data/encode:") == 1
