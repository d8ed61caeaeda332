"""Plots, the HTML report, and the summary in a notebook."""

import base64
import json
import logging
import re
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import ame_sql
from ame_sql import InputError
from ame_sql.report.plots.kinds import KINDS
from tests.browser import CHROMIUM, browser
from tests.support import effect, invoke, match, printed, study

NASTY = '<script>alert("$x_$")</script>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.images, self.text = set(), [], ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            svg = base64.b64decode(dict(attributes)["src"].partition(",")[2])
            self.images.append(" ".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.text += data


def line(figure, label):
    (found,) = (each for each in figure.axes[0].lines if each.get_label().startswith(label))
    return found


def heights(bars):
    return np.array([bar.get_height() for bar in bars])


@pytest.fixture(scope="module")
def data():
    return ame_sql.simulate(1500, covariates=6)


@pytest.fixture(scope="module")
def flame(data):
    with ame_sql.flame(data, covariates="all", epsilon=5) as result:
        yield result


@pytest.fixture(scope="module")
def awkward_report(data, tmp_path_factory):
    """Sixty covariates, with names and values that are long, foreign, or look like code."""
    frame = ame_sql.simulate(1200, covariates=60, levels=2)
    frame["x1"] = frame.x1.map({0: NASTY, 1: "https://example.invalid/" + "a" * 200})
    names = {"x1": "<img src=x>$a_$", "x2": "地域\x01", "x3": "w" * 150, "outcome": NASTY}
    with ame_sql.flame(frame.rename(columns=names), covariates="all", outcome=NASTY) as result:
        return result.report(tmp_path_factory.mktemp("report") / "report.html")


def test_the_plots_of_rounds_show_the_table_of_iterations(flame):
    rounds, units = flame.iterations(), flame.units()
    treated, controls = flame.plot("match_quality").axes[0].containers
    for bars, arm, name in ((treated, True, "treated"), (controls, False, "control")):
        unmatched = ((units.status == "unmatched") & (units.treated == arm)).sum()
        assert list(heights(bars)) == [*rounds[f"n_{name}_matched"], unmatched]

    (axes,) = flame.plot("dropped").axes
    names = np.array([label.get_text() for label in axes.get_yticklabels()])
    shown = [sorted(names[column.astype(bool)]) for column in axes.images[0].get_array().T]
    assert shown == [json.loads(each) for each in rounds.dropped]

    upper, lower = flame.plot("pe").axes
    assert list(upper.lines[0].get_ydata()) == list(rounds.pe)
    assert list(heights(lower.containers[0])) == list(rounds.bf)


def test_the_love_plot_shows_each_covariate_at_its_worst_level(flame):
    figure = flame.plot("balance")
    names = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    worst = flame.balance().set_index("covariate").filter(like="smd").abs().groupby(level=0).max()
    assert sorted(names) == list(worst.index)
    for when, column in (("before", "smd_before"), ("after", "smd_matched")):
        assert list(line(figure, when).get_xdata()) == list(worst[column][names])


def test_the_sensitivity_curve_crosses_its_level_at_the_critical_gamma(flame):
    gamma, p = line(flame.plot("sensitivity"), "at worst").get_data()
    assert np.interp(flame.sensitivity().critical_gamma, gamma, p) == pytest.approx(0.05)


def test_the_plots_of_a_loaded_result_account_for_every_unit_and_group(engine, data):
    match(engine, data, "exact", into="stored", exclude=["x5", "x6"])
    result = ame_sql.load("stored", engine.db)
    figure, att = result.plot("cate_density"), effect(result, "ATT")
    x, density = figure.axes[0].lines[0].get_data()
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
    assert np.average(x, weights=density) == pytest.approx(att.unadjusted, abs=0.03)
    assert line(figure, "ATT").get_xdata()[0] == att.estimate

    groups = result.groups().assign(size=lambda g: g.n_treated + g.n_control)
    dots = np.asarray(result.plot("cate_by_size").axes[0].collections[0].get_offsets())
    for size, cate in zip(groups["size"], groups.cate, strict=True):
        is_near = abs(dots[:, 1] - cate) <= np.ptp(groups.cate) / 60
        assert (is_near & (abs(np.log2(dots[:, 0] / size)) <= 1 / 8)).any()


def test_the_overlap_plot_is_the_histogram_of_scores(engine):
    data, options = study("lalonde")
    with match(engine, data, "nearest", replace=True, caliper=0.02, **options) as result:
        bars, units = result.plot("overlap").axes[0].containers, result.units()
    edges = np.linspace(units.score.min(), units.score.max(), len(bars[0]) + 1)
    arms = [(arm, status) for arm in (True, False) for status in ("matched", "unmatched")]
    for drawn, (arm, status) in zip(bars, arms, strict=True):
        own = units[units.treated == arm]
        counts = np.histogram(own.score[own.status == status], edges)[0]
        assert abs(heights(drawn)) * len(own) == pytest.approx(counts)


def test_a_plot_reads_only_aggregates(flame, caplog):
    with caplog.at_level(logging.DEBUG, "ame_sql.sql"):
        for kind in sorted(KINDS.keys() - {"overlap", "sensitivity"}):
            flame.plot(kind)
    steps = {re.match(r"-- (\S+):", each)[1] for each in caplog.messages}
    reads = {step for step in steps if not step.startswith("engine.")}
    assert reads == {"report/spread", "report/cate_bins", "report/cate_by_size"}


def test_a_plot_that_does_not_apply_names_those_that_do(flame, data):
    with pytest.raises(InputError, match=r"for nearest and optimal, not flame.*'balance'.*'pe'"):
        flame.plot("overlap")
    with pytest.raises(InputError, match=r"kind must be one of 'balance'.*got 'love'"):
        flame.plot("love")
    options = {"distance": "mahalanobis", "caliper": None, "replace": True}
    with ame_sql.nearest(data[:200], covariates="all", **options) as result:
        for kind, reason in (
            ("pe", "for flame and dame, not nearest"),
            ("overlap", "used no score"),
            ("sensitivity", "share units"),
        ):
            with pytest.raises(InputError, match=f"{reason}.*has 'balance', 'cate_density'"):
                result.plot(kind)


@pytest.mark.slow
def test_the_report_gives_the_finding_and_whom_it_describes(engine, tmp_path):
    data, options = study("lalonde")
    match(
        engine, data, "nearest", order="largest", propensity_model="linear", into="jobs", **options
    )
    result = ame_sql.load("jobs", engine.db)
    page, row = Page(result.report(tmp_path / "new" / "r.html").read_text()), effect(result)
    assert row.ci_low < 0 < row.ci_high
    assert "no clear effect of treatment on re78" in page.text
    assert f"from \N{MINUS SIGN}{-row.ci_low:,.0f} to +{row.ci_high:,.0f}" in page.text
    assert "the 117 of 185 treated units" in page.text
    assert "The compared units still differ" in page.text
    assert len(page.images) == 4
    assert not any("hidden bias" in image for image in page.images)
    treated, control = (data.set_index("id").loc[id] for id in result.group_of(2).unit_id)
    assert f"age{treated.age}{control.age} educ{treated.educ}{control.educ}" in page.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "options", "expected"),
    [
        (lambda d: -d.outcome, {}, r"lowered outcome by an estimated [45]\.\d+\."),
        (
            lambda d: d.treated & (d.id % 2),
            {},
            r"chance of outcome by an estimated [45]\d\.\d perc",
        ),
        (lambda d: np.where(d.treated, "a", np.where(d.id % 2, "b", "c")), {}, r"of a: \+100"),
        (lambda d: 7.0, {}, "no clear effect"),
        (lambda d: 0.0, {"outcome": None}, "no outcome, so it estimates no effect"),
        (lambda d: d.outcome, {"covariates": ["x1", "arm"]}, "No units matched"),
    ],
    ids=["continuous", "binary", "classes", "constant", "none", "unmatched"],
)
def test_every_kind_of_result_has_a_report(data, tmp_path, outcome, options, expected):
    frame = data.astype({"treated": int}).assign(outcome=outcome, arm=data.treated)
    with ame_sql.exact(frame, **{"covariates": ["x1", "x2"]} | options) as result:
        assert re.search(expected, Page(result.report(tmp_path / "r.html").read_text()).text)
    assert re.search(expected, Page(result._repr_html_()).text)  # closed, so it reads no table


def test_the_report_weighs_hidden_bias_on_the_corrected_outcomes(data, tmp_path):
    frame = data.assign(g=data.id % 50, outcome=data.outcome + 20 * data.x1)
    with ame_sql.from_groups(frame, group="g", covariates=["x1", "x2"]) as result:
        found, raw = result.sensitivity(), result.sensitivity(adjust=False)
        page = Page(result.report(tmp_path / "r.html").read_text())
    assert str(found) in page.text
    assert found.critical_gamma > 2 * raw.critical_gamma


def test_a_report_finds_the_bounds_once_even_where_groups_might_overlap(engine, tmp_path, caplog):
    data = ame_sql.simulate(600, covariates=2)
    result = match(engine, data, "flame", covariates=["x1"], replace=True)
    assert result.units().n_groups.max() == 1
    with caplog.at_level(logging.DEBUG, "ame_sql"):
        page = Page(result.report(tmp_path / "r.html").read_text())
    assert caplog.text.count("AS varies") == 1
    assert f"{result.sensitivity().critical_gamma:,.2f} times the odds" in page.text
    assert any("Sensitivity to hidden bias" in image for image in page.images)


def test_a_named_event_is_named_wherever_a_direction_is_given(data, tmp_path):
    frame = data.assign(renewed=np.where(data.id % 4 < 1 + 2 * data.treated, "yes", "no"))
    options = {"covariates": ["x1", "x2"], "outcome": "renewed", "positive": "no"}
    with ame_sql.exact(frame, **options) as result:
        assert "treatment lowers the chance of renewed = no holds" in str(result.sensitivity())
        page = Page(result.report(tmp_path / "r.html").read_text())
    assert "Mean renewed = no" in page.text
    assert any("Difference in renewed = no" in image for image in page.images)
    assert "effect on renewed = no," in str(ame_sql.compare(frame, method="exact", **options))
    assert "On renewed = no: median -0." in str(ame_sql.shuffle(frame, runs=2, **options))


def test_users_text_stays_text(awkward_report):
    page = Page(awkward_report.read_text())
    assert "script" not in page.tags
    assert f"The effect of treated on {NASTY}" in page.text
    assert len(page.images) == 8
    assert "<img src=x>$a_$" in page.images[1]
    assert r"地域\x01" in page.images[1]


def test_the_notebook_summary_is_escaped():
    frame = pd.DataFrame({"treated": [0, 1] * 4, NASTY: [0, 0, 1, 1] * 2, "outcome": range(8)})
    with ame_sql.exact(frame, covariates="all") as result:
        page = Page(result._repr_html_())
    assert NASTY in page.text
    assert "script" not in page.tags


@pytest.mark.skipif(not CHROMIUM, reason="Install chromium to test the report in a browser.")
def test_a_browser_draws_the_report_at_any_width_without_a_network(awkward_report):
    with browser() as tab:
        for width in (1280, 360):
            tab.open(awkward_report, width)
            tab.evaluate("document.querySelector('details').open = true")
            assert tab.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [width] * 2
            drawn = tab.evaluate(
                """[...document.images].map(image => {
                    const pen = new OffscreenCanvas(200, 200).getContext('2d');
                    pen.drawImage(image, 0, 0, 200, 200);
                    const colours = new Set(new Uint32Array(pen.getImageData(0, 0, 200, 200).data.buffer));
                    return image.width > 300 && colours.size > 20;
                })"""  # noqa: E501
            )
            assert drawn == [True] * 8
            asked = {sent["request"]["url"] for sent in tab.heard("Network.requestWillBeSent")}
            assert {url for url in asked if not url.startswith("data:")} == {
                awkward_report.as_uri()
            }
            assert not tab.heard("Log.entryAdded")  # a request that the page's policy blocked


def test_the_commands_write_reports_and_plots(duck, data, tmp_path, monkeypatch):
    duck.put("data", data)
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "job.toml").write_text(
        f"method = 'exact'\ndb = '{duck.db}'\nsource = 'data'\ncovariates = ['x1']\n"
        "outcome = 'none'\ninto = 'stored'\nreport = 'r.html'\n"
    )
    monkeypatch.chdir(tmp_path)
    plan = printed("run", "jobs/job.toml", "--dry-run", "--report", "flag.html")
    assert plan["report"] == str(tmp_path / "flag.html")
    written = printed("run", "jobs/job.toml")["report"]
    assert written == str(tmp_path / "jobs" / "r.html")
    invoke("report", "stored", "--db", duck.db)
    assert (tmp_path / "report.html").read_text() == (tmp_path / written).read_text()
    assert "balance.png" in invoke("plot", "stored", "balance", "--db", duck.db).stdout
    assert (tmp_path / "balance.png").read_bytes().startswith(b"\x89PNG")
    assert not (tmp_path / "flag.html").exists()


@pytest.mark.parametrize("path", ["r.txt", "warehouse.duckdb/r.html", "folder.html"])
def test_a_report_that_cannot_be_written_is_refused_before_the_match(duck, data, tmp_path, path):
    duck.put("data", data)
    (tmp_path / "folder.html").mkdir()
    flags = "--covariates", "x1", "--db", duck.db, "--into", "stored", "--report", tmp_path / path
    with pytest.raises(InputError, match=r"report: .* Choose another"):
        invoke("exact", "data", *flags)
    assert duck.tables() == {"data"}


def test_without_matplotlib_the_error_gives_the_install_command(flame, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for action in (lambda: flame.plot("pe"), lambda: flame.report(tmp_path / "r.html")):
        with pytest.raises(InputError, match=r'pip install "\.\[plots\]"'):
            action()
    assert "Treatment raised" in flame._repr_html_()
