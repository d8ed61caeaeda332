"""The command line gives what the API gives."""

import json
import os
import pty
import select
import subprocess
import sys
from contextlib import suppress

import pytest

import ame_sql
from ame_sql.cli.flags import keywords_of
from ame_sql.cli.main import commands
from ame_sql.settings import METHODS, Flame
from tests.server import free_port
from tests.support import COVARIATES, DATA, cli, printed, read


@pytest.mark.slow
def test_a_study_from_simulation_to_drop(engine):
    db = ("--db", engine.db)
    assert cli("simulate", "--rows", 2000, "--covariates", 6, "--into", "shop", *db).returncode == 0
    done = cli(
        "dame", "shop", "--covariates", "all", "--into", "promo", "--json", "--show-sql", *db
    )
    expected = ame_sql.dame("shop", db=engine.db, covariates="all")
    effects = json.loads(done.stdout)["effects"]
    assert [row["estimate"] for row in effects] == pytest.approx(list(expected.effects().estimate))
    assert "-- ame/patterns: " in done.stderr
    assert "Round 1: " in done.stderr
    unit = expected.units().query("status == 'matched'").iloc[0]
    expected.close()

    def ask(*arguments):
        return json.loads(cli(*arguments, "--json", *db).stdout)

    assert cli("show", "promo", *db).stdout.strip() == str(ame_sql.load("promo", db=engine.db))
    assert ask("cate", "promo", unit.unit_id)["cate"] == pytest.approx(unit.cate)
    assert {row["group_id"] for row in ask("group-of", "promo", unit.unit_id)["members"]} == {
        unit.group_id
    }
    assert [row["x1"] for row in ask("effects", "promo", "--by", "x1")["effects"]][::3] == [0, 1, 2]
    assert len(ask("best-groups", "promo", "--n", 2)["groups"]) == 2
    assert cli("drop", "promo", *db).returncode == 0
    assert engine.tables() == {"shop"}


@pytest.mark.slow
def test_the_summary_says_who_matched_on_what_and_with_what_effect():
    options = ("--holdout", DATA / "ame_holdout.csv", "--pe", "linear", "--pe-scale", 1)
    done = cli("flame", DATA / "ame_data.csv", "--covariates", ",".join(COVARIATES), *options)
    summary = " ".join(done.stdout.split())
    for part in (
        "ATT: 2.492 (95% interval 2.338 to 2.646, p < 0.001); unadjusted 2.559",
        "It describes the 391 matched treated units: 92.7%",
        "matched 391 418 unmatched 31 60",
        "cohort (assumed pre-treatment)",
        "6, dropping cohort 3 68 63 1.9166 5, dropping student",
        "0.167 (tolerable), for tenure = 4",
    ):
        assert part in summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--covariates", "regoin"], 2, "Did you mean 'region'"),
        (["--covariates", "all", "--epsilon", "much"], 2, "epsilon must be a number"),
        (["--covariates", "all", "--epsilom", "1"], 2, "--epsilon"),
        ([], 2, "covariates is required"),
        (
            ["--covariates", "all", "--db", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x"],
            1,
            "connect",
        ),
    ],
    ids=["column", "value", "flag", "required", "unreachable"],
)
def test_a_failure_is_one_message_and_its_exit_status(arguments, status, message):
    done = cli("flame", DATA / "ame_data.csv", *arguments)
    error, *remedy = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (status, "")
    assert message in error
    assert len(remedy) == 2 * ("regoin" in arguments)  # a sentence, and the command to paste
    assert "hunter2" not in done.stderr


def test_every_keyword_is_a_flag():
    for name, settings in METHODS.items():
        flags = {parameter.name for parameter in commands.commands[name.replace("_", "-")].params}
        assert flags >= {option.name for option in settings.declared()}


def test_flags_become_keywords():
    given = {
        "covariates": ('a, "b,c"', "d"),
        "bins": ("age=20,35,income=5", '{"x": [1]}', "day=2024-01-01,"),
        "weights": ("a=1,b=2.5",),
        "holdout": "0.2",
        "outcome": "none",
        "replace": True,
    }
    assert keywords_of(Flame, given) == {
        "covariates": ["a", "b,c", "d"],
        "bins": {"age": [20, 35], "income": 5, "x": [1], "day": ["2024-01-01"]},
        "weights": {"a": 1, "b": 2.5},
        "holdout": 0.2,
        "outcome": None,
        "replace": True,
    }


HELD_AT_ITS_FIRST_STEP = """
import logging, sys
from ame_sql.cli.main import main

logging.getLogger("ame_sql.progress").addFilter(lambda record: sys.stdin.read() == "")
main()
"""


@pytest.mark.slow
def test_a_long_run_on_a_terminal_shows_a_progress_bar():
    """The run lasts until its input is closed, however quick the machine is."""
    screen, terminal = pty.openpty()
    arguments = ["dame", DATA / "ame_data.csv", "--covariates", "all"]
    command = [sys.executable, "-c", HELD_AT_ITS_FIRST_STEP, *arguments]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": terminal}
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams) as run:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as stream, suppress(OSError):  # Linux's end of file
            while select.select([stream], [], [], 120)[0] and (block := stream.read(4096)):
                shown += block
                if "━".encode() in shown:
                    run.stdin.close()
    assert "━" in shown.decode()
    assert run.returncode == 0


@pytest.mark.parametrize(("model", "last"), [(None, "tenure in [3, inf)"), ("linear", "tenure")])
def test_propensity_prints_the_coefficients_of_a_stored_match(engine, model, last):
    source = engine.put("data", read())
    options = {"covariates": ["region", "tenure"], "propensity_model": model}
    stored = ame_sql.nearest(source, db=engine.db, into="m", **options)
    rows = printed("propensity", "m", "--db", engine.db)["propensity"]
    assert rows == stored.propensity().to_dict("records")
    assert rows[-1]["term"] == last


def test_users_text_cannot_steer_the_terminal():
    data = read().rename(columns={"plan": "plan\x1b[2J"})
    assert "\x1b" not in str(ame_sql.flame(data, covariates="all"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "flags", "keywords"),
    [
        ("nearest", ["--caliper", "none", "--ratio", 2], {"caliper": None, "ratio": 2}),
        (
            "optimal",
            ["--full", "--calipers", "tenure=1"],
            {"full": True, "calipers": {"tenure": 1}},
        ),
        ("from-groups", ["--group", "cohort"], {"group": "cohort"}),
    ],
)
def test_the_distance_commands_give_what_their_functions_give(engine, method, flags, keywords):
    source, covariates = engine.put("data", read()), ["region", "tenure"]
    common = ["--db", engine.db, "--covariates", ",".join(covariates), "--json"]
    effects = json.loads(cli(method, source, *common, *flags).stdout)["effects"]
    function = getattr(ame_sql, method.replace("-", "_"))
    expected = function(source, db=engine.db, covariates=covariates, **keywords).effects()
    assert effects
    assert [row["estimate"] for row in effects] == pytest.approx(list(expected.estimate))
