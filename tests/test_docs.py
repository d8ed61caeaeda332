"""The examples in the docs run, and the reference page lists today's options."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    """A page's blocks run in order in an empty folder. A TOML block may name its file first."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            assert tomllib.loads(code)
            if code.startswith("# "):
                Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
        else:
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_options_page_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs" / "options.py"], text=True)
    assert made == (ROOT / "docs" / "options.md").read_text(), "Run `make docs`."


def test_the_demo_prints_what_the_readme_shows(tmp_path):
    command = [sys.executable, ROOT / "examples" / "fertility.py"]
    summary, report = subprocess.check_output(command, cwd=tmp_path, text=True).rsplit("\n\n", 1)
    assert "254,654 rows" in summary
    assert summary in (ROOT / "README.md").read_text()
    assert "report.html" in report
    assert (tmp_path / "report.html").stat().st_size > 10_000
