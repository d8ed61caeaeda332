"""The examples in the docs run, and print what they quote, and the reference is today's."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^```(python|sh|toml)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL
)
SPARK = ROOT / "docs" / "spark.md"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text()) and p != SPARK], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    run_examples(page, tmp_path, monkeypatch, capsys)


def test_the_spark_example_runs(spark, tmp_path, monkeypatch, capsys):
    names = run_examples(SPARK, tmp_path, monkeypatch, capsys)
    assert names["spark"].table("promo_units").count() == 2000


def run_examples(page, tmp_path, monkeypatch, capsys):
    """A page's blocks run in order in an empty folder. A TOML block may name its file first.

    A text block straight after an example is all that the example prints.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names = {}
    for language, code, quoted in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            assert tomllib.loads(code)
            if code.startswith("# "):
                Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
        else:
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"
            print(done.stdout, end="")
        printed = capsys.readouterr().out
        if quoted:
            assert [line.rstrip() for line in printed.splitlines()] == quoted.splitlines()
    return names


def links(page):
    """The file and the anchor of each link within the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file)


def test_the_readme_links_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {file for file, _ in links(readme)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reference", "walkthrough"])
def test_a_generated_page_is_current(name):
    made = subprocess.check_output([sys.executable, ROOT / "docs" / f"{name}.py"], text=True)
    assert made == (ROOT / "docs" / f"{name}.md").read_text(), "Run `make docs`."


@pytest.mark.slow
def test_the_demo_prints_what_the_readme_shows(tmp_path):
    command = [sys.executable, ROOT / "examples" / "fertility.py"]
    summary, report = subprocess.check_output(command, cwd=tmp_path, text=True).rsplit("\n\n", 1)
    assert "254,654 rows" in summary
    assert summary in (ROOT / "README.md").read_text()
    assert "report.html" in report
    assert (tmp_path / "report.html").stat().st_size > 10_000
