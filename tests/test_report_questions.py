"""A report's and a forest plot's outcomes, ratios and segments, and the words they are given."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from ame_sql import InputError
from tests.browser import CHROMIUM, browser
from tests.support import invoke, read
from tests.test_package import restore
from tests.test_report import NASTY, Page

ASKED = {"outcomes": ["net_spend", "churned"], "ratios": {"basket": ("net_spend", "orders")}}
MINUS = "\N{MINUS SIGN}"


def shoppers(n=600):
    """The campaign adds 20 to spend in the north and nothing elsewhere, and halves churn."""
    random = np.random.default_rng(0)
    tier, region = random.integers(3, size=n), random.choice(["north", "south", "west"], n)
    treated = random.random(n) < 0.2 + 0.2 * tier
    return pd.DataFrame(
        {
            "id": range(n),
            "price_tier": tier,
            "region": region,
            "treated": treated,
            "net_spend": 50
            + 20 * tier
            + 20 * treated * (region == "north")
            + random.normal(0, 5, n),
            "orders": 1 + random.poisson(2, n),
            "churned": random.random(n) < 0.4 - 0.2 * treated,
        }
    )


def matched(source, **options):
    options = {"covariates": ["price_tier", "region"], "outcome": "net_spend"} | options
    return ame_sql.exact(source, **options)


@pytest.fixture(scope="module")
def result():
    with matched(shoppers()) as found:
        yield found


def att(effects):
    return effects[effects.estimand == "ATT"]


def drawn(axes, label):
    return [list(line.get_xdata()) for line in axes.lines if line.get_label() == label]


def test_the_forest_plot_draws_each_outcome_and_segment(engine):
    matched(engine.put("t", shoppers()), db=engine.db, into="m")
    loaded = ame_sql.load("m", engine.db)
    rows = pd.concat([att(loaded.effects(**ASKED)), att(loaded.effects("region", **ASKED))])
    panels = loaded.plot("forest", by="region", **ASKED).axes
    for axes, name, scale in zip(
        panels, ["net_spend", "churned", "basket"], [1, 100, 1], strict=True
    ):
        own = rows[rows.outcome == name]
        assert np.ravel(drawn(axes, "estimate")) == pytest.approx(scale * own.estimate)
        assert drawn(axes, "interval") == pytest.approx(scale * own[["ci_low", "ci_high"]].values)
        assert [t.get_text() for t in axes.get_yticklabels()] == ["All", "north", "south", "west"]
    assert panels[0].get_xlabel() == "Segments differ: p < 0.001"
    assert panels[1].get_xlabel().startswith("No clear difference")


@pytest.mark.slow
def test_the_report_sets_lift_beside_the_raw_difference(result, tmp_path):
    labels = {"treated": "the coupon", "NET_SPEND": "spend ($)", "basket": "spend per order"}
    path = result.report(tmp_path / "r.html", title="Spring", labels=labels, by="region", **ASKED)
    page, data = Page(path.read_text()), shoppers()
    spend, churn, _ = att(result.effects(**ASKED)).itertuples()
    raw = data.groupby("treated").net_spend.mean().diff().iloc[1]
    assert "<h1>Spring</h1>" in path.read_text()
    assert f"The coupon raised spend ($) by an estimated {spend.estimate:.2f}." in page.text
    assert (
        f"spend ($) {data.treated.sum()} {raw:+.2f} {spend.estimate:+.2f} "
        f"{spend.ci_low:+.2f} to {spend.ci_high:+.2f} {spend.lift:+.1%} "
    ) in page.text
    assert f"{MINUS}{-100 * churn.estimate:.1f} pts" in page.text
    assert "spend ($)The effect differs among the segments by more than chance" in page.text
    assert "churnedThe segments differ no more than chance" in page.text
    assert "raises spend ($) holds" in page.text
    assert "price tier" in page.text
    assert not any("_" in image for image in page.images)


def test_a_segment_far_from_the_rest_stays_on_the_axis(result):
    (axes,) = result.plot("forest", by=["region", "price_tier"]).axes
    low, high = axes.get_xlim()
    assert low < np.min(drawn(axes, "interval")) < 20 < np.max(drawn(axes, "interval")) < high


def test_a_small_segment_near_the_rest_stays_on_the_axis():
    data = shoppers(3000).assign(
        is_new=lambda d: d.id < 60, net_spend=lambda d: d.orders + 9 * d.treated
    )
    with matched(data) as found:
        (axes,) = found.plot("forest", by="is_new").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["All", "no", "yes"]
    assert np.max(drawn(axes, "interval")) < axes.get_xlim()[1]


def test_the_summary_gives_a_lift_only_of_a_positive_mean(result):
    (row,) = att(result.effects()).itertuples()
    assert f"Lift: {row.lift:+.1%} (95% interval {row.lift_low:+.1%} to" in str(result)
    with matched(shoppers().assign(net_spend=lambda d: d.net_spend - 200)) as losses:
        assert "lift" not in (str(losses) + losses._repr_html_()).lower()


@pytest.mark.slow
@pytest.mark.parametrize("outcome", [None, "net_spend"])
def test_the_finding_is_of_the_first_outcome_asked_for(outcome, tmp_path):
    data = shoppers()
    later = data[["id", "treated"]].assign(net_spend=100 - 30 * data.treated + data.id % 3)[:400]
    with matched(data, outcome=outcome) as found:
        asked = {"outcomes": "net_spend", "source": later, "missing_outcome": "drop"}
        page = Page(found.report(tmp_path / "r.html", **asked).read_text())
    assert "Treatment lowered net spend by an estimated" in page.text
    assert f"It rests on the {later.treated.sum()} treated units with a value" in page.text
    assert "hidden bias" not in page.text + " ".join(page.images)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cluster": "store"}, "Units that share a store are not independent"),
        ({"sample_weight": "orders"}, "counts in proportion to its orders"),
        ({"frequency": "orders"}, "stands for as many units as its orders says"),
        ({"outcome": ["net_spend", "churned"]}, "The effect of treated on net spend, churned"),
    ],
    ids=["cluster", "sample_weight", "frequency", "outcomes"],
)
def test_the_report_describes_the_design(options, expected, tmp_path):
    with matched(shoppers().assign(store=lambda d: d.id % 40), **options) as found:
        page = Page(found.report(tmp_path / "r.html").read_text())
    assert "Treatment raised net spend" in page.text
    assert expected in page.text


@pytest.mark.slow
def test_a_result_in_format_1_has_a_report_with_segments(duck, tmp_path):
    restore(duck, "nearest")
    duck.put("data", read()[:150])
    old = ame_sql.load("old", duck.db)
    page = Page(old.report(tmp_path / "r.html", by="plan").read_text())
    assert all(plan in page.images[1] for plan in old.effects("plan").plan)


def test_a_picture_is_not_written_among_the_files_of_its_outcomes(result, tmp_path):
    shoppers().to_csv(tmp_path / "later.csv", index=False)
    with pytest.raises(InputError, match="out: "):
        result.plot("forest", tmp_path / "f.png", outcomes="orders", source=f"{tmp_path}/*")
    assert not (tmp_path / "f.png").exists()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("balance", {"by": "region"}, "'balance' takes no outcomes.*draw 'forest'"),
        ("forest", {"labels": {"region": 3}}, "labels must be a mapping of column names to words"),
        ("forest", {"title": " "}, "title must be some text"),
        ("forest", {"outcomes": "ordres"}, "ordres.*orders"),
    ],
)
def test_a_bad_option_is_named(result, kind, options, message):
    with pytest.raises(InputError, match=message):
        result.plot(kind, **options)


@pytest.mark.slow
def test_the_command_and_a_job_write_the_same_report_as_the_api(duck, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    duck.put("t", shoppers())
    (tmp_path / "job.toml").write_text(
        f"method = 'exact'\ndb = '{duck.db}'\nsource = 't'\ncovariates = ['price_tier']\n"
        "outcome = 'net_spend'\ninto = 'm'\nreport = 'job.html'\ntitle = 'Spring'\n"
        "outcomes = ['orders']\nby = ['region']\n"
        "labels = {orders = 'sales, in 1,000', region = '7'}"
    )
    invoke("run", "job.toml")
    flags = "--db", duck.db, "--title", "Spring", "--outcomes", "orders", "--by", "region"
    invoke("report", "m", *flags, "--labels", "orders=sales, in 1,000,region=7")
    labels = {"orders": "sales, in 1,000", "region": "7"}
    api = ame_sql.load("m", duck.db).report(
        "api.html", title="Spring", outcomes="orders", by="region", labels=labels
    )
    assert "sales, in 1,000" in api.read_text()
    assert {path.read_text() for path in tmp_path.glob("*.html")} == {api.read_text()}
    invoke("plot", "m", "forest", *flags, "--out", "f.svg")
    assert all(word in (tmp_path / "f.svg").read_text() for word in ("Spring", "orders", "north"))
    with pytest.raises(InputError, match="Name its file with report"):
        invoke("show", "m", "--db", duck.db, "--title", "Spring")


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="Install chromium to test the report in a browser.")
def test_titles_labels_and_segments_stay_text_and_fit_a_phone(tmp_path):
    data = shoppers().replace({"region": {"north": NASTY, "south": "w" * 200}})
    labels = {"treated": NASTY, "region": NASTY, "net_spend": "$a$ " + "x" * 200, "orders": NASTY}
    with matched(data.assign(net_spend=data.net_spend * 1e5)) as found:
        path = found.report(
            tmp_path / "r.html", title=NASTY, labels=labels, by="region", outcomes=list(labels)[2:]
        )
    page = Page(path.read_text())
    assert "script" not in page.tags
    assert all(NASTY in image for image in page.images[:3])
    with browser() as tab:
        tab.open(path, 360)
        assert tab.evaluate("[document.title, document.documentElement.scrollWidth]") == [
            NASTY,
            360,
        ]
