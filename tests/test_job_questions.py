"""A job's outcomes, ratios and segments, its history, and what it says when a gate fails."""

import json

import pytest
from click.testing import CliRunner

import ame_sql
from ame_sql.cli.main import commands
from tests.support import invoke, printed, read

ASKED = {"outcomes": ["outcome", "orders"], "ratios": {"basket": ["outcome", "orders"]}}


@pytest.fixture
def flags(engine):
    engine.put("people", read().eval("orders = 1 + id % 4 + treated"))
    return "exact", "people", "--db", engine.db, "--covariates", "plan,device", "--into", "m"


@pytest.mark.slow
def test_a_job_answers_its_questions_and_appends_them(engine, flags, tmp_path):
    job = tmp_path / "job.toml"
    job.write_text(f"""
        method = "exact"
        db = '{engine.db}'
        source = "people"
        covariates = ["plan", "device"]
        into = "m"
        outcomes = ["outcome", "orders"]
        ratios = {{ basket = ["outcome", "orders"] }}
        by = ["region"]
        history = "past"
    """)
    assert printed("run", job, "--dry-run")["history"].endswith("past")
    assert "past" not in engine.tables()
    first, result = printed("run", job), ame_sql.load("m", engine.db)
    overall, segments = result.effects(**ASKED), result.effects(by="region", **ASKED)
    assert [row["estimate"] for row in first["effects"]] == pytest.approx(list(overall.estimate))
    assert [row["region"] for row in first["segments"]] == list(segments.region)

    engine.sql("ALTER TABLE past ADD COLUMN remark text")
    assert "basket" in invoke("run", job).stdout
    last = printed(*flags, "--history", "past")
    counts = (
        "SELECT run_id, count(*), count(segment) FROM past GROUP BY 1 ORDER BY min(finished_at)"
    )
    one, two, three = engine.sql(counts)
    assert one == (first["run_id"], len(overall) + len(segments), len(segments))
    assert (two[1:], three) == (one[1:], (last["run_id"], 3, 0))
    stored = engine.sql(f"SELECT estimate FROM past WHERE run_id = '{first['run_id']}'")
    expected = sorted([*overall.estimate, *segments.estimate])
    assert sorted(estimate for (estimate,) in stored) == pytest.approx(expected)


def test_a_history_replaces_nothing_and_nothing_replaces_it(engine, flags):
    for taken in ("people", "m_effects"):
        with pytest.raises(ame_sql.InputError, match=r"history: .* Choose another name"):
            invoke(*flags, "--history", taken)
    assert engine.tables() == {"people"}
    invoke(*flags, "--history", "past")
    with pytest.raises(ame_sql.InputError, match="left alone"):
        ame_sql.load("m", engine.db).effects(into="past")
    assert engine.sql("SELECT count(*) FROM past") == [(3,)]


def test_a_bad_question_stores_nothing(engine, flags):
    for name in ("odrers", "plan"):
        with pytest.raises(ame_sql.InputError, match=f"outcomes: .*'{name}'"):
            invoke(*flags, "--outcomes", name, "--history", "past")
    assert engine.tables() == {"people"}


def test_a_failed_gate_is_explained_and_changes_no_table(engine, flags, tmp_path):
    invoke(*flags, "--history", "past")

    def state():
        return engine.tables(), engine.sql("SELECT * FROM m_run"), engine.sql("SELECT * FROM past")

    before, report = state(), tmp_path / "report.html"
    gated = "--covariates", "region,tenure,cohort", "--min-matched-share", "0.99"
    outputs = "--history", "past", "--report", str(report), "--out", str(tmp_path / "files")
    done = CliRunner().invoke(commands, [*flags, *gated, *outputs, "--json"])
    assert done.exception.exit_status == 3
    found = json.loads(done.stdout)
    assert "min_matched_share" in found["failed_gate"]
    assert found["effects"][0]["matched_share"] < 0.99
    assert "A quality gate failed" in report.read_text()
    assert state() == before
    assert not (tmp_path / "files").exists()
