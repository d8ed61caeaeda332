"""The built package is whole, and opens what earlier releases stored."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

import ame_sql
from tests.support import DATA, ROOT, check_invariants, read
from tests.test_audit_sql import assert_repeats

# What 0.2.0 gives for the results in data/format_1.
UNADJUSTED_BY_PLAN = {
    "dame": [
        *(2.48925089, 2.41453307, 2.34860559),
        *(2.20972889, 2.01185774, 1.90302860),
        *(3.41059689, 3.21256193, 2.95951725),
    ],
    "nearest": [2.83025589, 0.87907860, 3.13481931],
}
UNADJUSTED_ERRORS_BY_PLAN = {
    "dame": [
        *(0.320383, 0.470179, 0.646970),
        *(0.480227, 0.427061, 0.463204),
        *(0.382813, 0.314177, 0.316294),
    ],
    "nearest": [0.947861, 0.969989, 0.931463],
}


@pytest.mark.slow
def test_a_wheel_runs_flame_outside_the_checkout(tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        tmp_path,
    ]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = (
        "import ame_sql; print(ame_sql.__file__);"
        "print(ame_sql.flame(ame_sql.simulate(2000), covariates='all'))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    shown = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert shown.startswith(str(tmp_path / "site"))
    assert "ATT: " in shown


def test_help_needs_no_heavy_library():
    script = "import sys, ame_sql.cli.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"duckdb", "numpy", "pandas", "scipy", "sklearn", "sqlalchemy", "numba"}


def restore(engine, name, version=1):
    """Make the tables old_* as that format stored them. These files are never regenerated."""
    stored = json.loads((DATA / f"format_{version}" / f"{name}.json").read_text())
    for table, content in stored["tables"].items():
        columns = ", ".join(f'"{name}" {type}' for name, type in content["columns"].items())
        rows = ", ".join(f"({', '.join(map(literal, row))})" for row in content["rows"])
        engine.sql(f"CREATE TABLE old_{table} ({columns})")
        if rows:
            engine.sql(f"INSERT INTO old_{table} VALUES {rows}")
    return stored


@pytest.mark.parametrize("method", ["dame", "nearest"])
def test_a_result_in_format_1_opens_whole(engine, method):
    stored = restore(engine, method)
    engine.put("data", read()[:150])

    result = check_invariants(ame_sql.load("old", db=engine.db))
    assert result.run().format_version[0] == 1
    assert list(result.effects().estimate) == stored["estimates"]
    by_plan = result.effects(by="plan")
    assert list(by_plan.unadjusted) == pytest.approx(UNADJUSTED_BY_PLAN[method])
    errors = UNADJUSTED_ERRORS_BY_PLAN[method]
    assert list(by_plan.unadjusted_std_error) == pytest.approx(errors, abs=1e-6)
    # The correction is refitted, so it moves, but by less than either fit's standard error.
    moved = (by_plan.estimate - stored["estimates_by_plan"]).abs()
    assert (moved < by_plan.std_error.clip(upper=stored["errors_by_plan"])).all()
    assert len(result.matched_data()) == (result.units().status == "matched").sum()
    assert "It describes the" in str(result)


def test_scores_in_format_1_open_whole(engine):
    stored = restore(engine, "aipw")

    scores = ame_sql.load("old", db=engine.db)
    assert scores.run().format_version[0] == 1
    assert list(scores.effects().estimate) == stored["estimates"]
    by_plan = scores.effects(by="plan")
    assert list(by_plan.estimate) == pytest.approx(stored["estimates_by_plan"])
    assert list(by_plan.std_error) == pytest.approx(stored["errors_by_plan"])
    assert list(scores.scores().cohort) == list(read("ame_data_missing.csv").cohort[:150])
    assert scores.policy(depth=1, cost=2.5).text() == stored["rule"]
    assert "150 of 150 rows scored" in str(scores)


@pytest.mark.parametrize("method", ["policy_tree", "cart", "lasso"])
def test_a_rule_in_format_1_opens_whole(engine, method):
    stored = restore(engine, method)
    engine.put("data", read("ame_data_missing.csv")[:150])

    policy = ame_sql.load("old", db=engine.db)
    assert policy.run().format_version[0] == 1
    assert (policy.reward, policy.text()) == (stored["reward"], stored["rule"])
    assert list(policy.value().estimate) == stored["values"]
    assert list(policy.predict("data", id="id")) == stored["actions"]
    by_sql = engine.sql(f"SELECT {policy.sql()} FROM data ORDER BY id")
    assert [action for (action,) in by_sql] == stored["actions"]
    assert "cross-fitted over 5 folds" in str(policy)


def literal(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


@pytest.mark.parametrize("method", ["flame", "nearest", "aipw", "event_study"])
def test_a_result_in_format_2_opens_whole(engine, method):
    stored = restore(engine, method, version=2)
    engine.put("data", read()[:200])

    is_match = method in ("flame", "nearest")
    result = ame_sql.load("old", db=engine.db, source="data" if is_match else None)
    assert result.run().format_version[0] == 2
    assert list(result.effects().estimate) == stored["estimates"]
    assert "95% interval" in str(result)
    if is_match:
        assert len(result.matched_data()) == (result.units().status == "matched").sum()
        assert result.effects(by="plan").n_treated.sum() == result.effects().n_treated.sum()
    if method == "flame":
        assert_repeats(engine, result, result.sql("data"))
