"""What the command prints and writes."""

import os
import re

import pandas as pd
import pytest

import ame_sql
from ame_sql.cli.main import commands
from tests.support import cli, invoke


def test_help_lists_each_command_once_under_a_heading():
    text = invoke("--help").stdout
    assert sorted(re.findall(r"^  ([a-z-]+)  +\S", text.split("Match:")[1], re.M)) == sorted(
        commands.commands
    )
    assert re.search(r"^Test and model:\n  test ", text, re.M)


@pytest.mark.slow
def test_a_name_outside_the_terminals_encoding_is_escaped_but_whole_in_sql(tmp_path):
    ame_sql.simulate(200, covariates=2).rename(columns={"x1": "łx"}).to_csv(
        source := tmp_path / "s.csv", index=False
    )
    db = ("--db", tmp_path / "s.duckdb")
    narrow = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "utf-8"}
    done = cli("exact", source, "--covariates", "łx", "--into", "m", *db, **narrow)
    assert done.returncode == 0, done.stderr
    assert r"\u0142x" in done.stdout
    assert cli("sql", "m", *db, **narrow).stdout == invoke("sql", "m", *db).stdout
    assert '"łx"' in invoke("sql", "m", *db).stdout


def test_simulate_makes_the_folder_of_its_file_and_replaces_nothing(tmp_path):
    file = tmp_path / "new" / "s.csv"
    invoke("simulate", "--rows", 20, "--out", file)
    with pytest.raises(ame_sql.InputError, match="must be a new"):
        invoke("simulate", "--rows", 30, "--out", file)
    assert len(pd.read_csv(file)) == 20
    assert list(file.parent.iterdir()) == [file]
