"""Repeated matching: `shuffle` over orders, and `compare` over designs."""

from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import ame_sql
from ame_sql import InputError
from ame_sql.runner import shuffling
from tests.support import COVARIATES, DATA, effect, invoke, printed, read, study

FIGURES = ["estimate", "std_error", "ci_low", "ci_high", "unadjusted", "n_treated", "n_control"]
SYNTH = [DATA / "synth.csv", "--treatment", "treat", "--outcome", "y", "--covariates", "x1,x2"]


def figures_of(result, estimand="ATT"):
    units = result.units()
    left = units.status.isin(["unmatched", "trimmed"]) & (units.treated == (estimand == "ATT"))
    return {**effect(result, estimand)[FIGURES], "n_unmatched": left.sum()}


@pytest.fixture(scope="module")
def followed():
    data, options = study("synth")
    generator = np.random.default_rng(0)
    days = np.ceil(generator.exponential(20 + 10 * data.treat))
    died = generator.choice(["yes", "no"], len(data), p=[0.7, 0.3])
    return data.assign(days=days, died=died), options


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    [
        {},
        {"ratio": 3, "exact": ["married"], "order": "closest", "trim": True},
        {"estimand": "ATC", "distance": "mahalanobis", "calipers": {"age": 5}, "order": "random"},
        {"outcome": "employed78", "adjust": False, "distance": "probability"},
    ],
    ids=["default", "ratio", "atc", "binary"],
)
def test_a_run_in_the_order_of_nearest_has_its_figures(engine, design):
    data, options = study("lalonde")
    data["id"] = "unit " + data.id.astype(str)
    options |= {"source": engine.put("data", data), "db": engine.db} | design
    reference = ame_sql.shuffle(runs=3, **options).reference
    with ame_sql.nearest(**options) as result:
        assert reference == pytest.approx(figures_of(result, design.get("estimand", "ATT")), 1e-9)
    assert engine.tables() == {"data"}


@pytest.mark.slow
def test_few_orders_are_each_run_once_and_agree_with_nearest():
    generator = np.random.default_rng(1)
    score = [0.40, 0.47, 0.55, 0.62, 0.44, 0.52, 0.31, 0.575, 0.9, 0.1]
    data = pd.DataFrame({"treated": [1] * 4 + [0] * 6, "p": score})
    data = data.assign(x=generator.normal(size=10), outcome=generator.normal(size=10))
    options = {"covariates": ["x"], "score": "p", "caliper": None, "max_distance": 0.1}
    shuffles, plain = (
        ame_sql.shuffle(data.assign(id=range(10)), runs=24, adjust=adjust, **options)
        for adjust in (True, False)
    )

    def gap(result, rows):
        matched = rows[rows.id.isin(result.members().unit_id)]
        return matched.groupby("treated").x.mean().diff()[1]

    expected, gaps = [], []
    for turns in permutations(range(4)):
        ordered = data.assign(id=[*turns, *range(4, 10)])
        with ame_sql.nearest(ordered, order="id", adjust=False, **options) as result:
            expected.append(figures_of(result))
            gaps.append(gap(result, ordered))
    expected = pd.DataFrame(expected)
    assert expected.n_unmatched.nunique() > 1
    pd.testing.assert_frame_equal(plain.runs[list(expected)], expected, rtol=1e-9)
    # On so few rows the correction is a line in x. Every run takes the reference run's slope.
    with ame_sql.nearest(data.assign(id=range(10)), **options) as result:
        row = effect(result)
        slope = (row.unadjusted - row.estimate) / gap(result, data.assign(id=range(10)))
    assert abs(slope) > 0.01
    corrected = expected.unadjusted - slope * np.array(gaps)
    assert list(shuffles.runs.estimate) == pytest.approx(list(corrected), rel=1e-9)
    assert shuffles.is_exhaustive
    assert "all 24 order" in str(shuffles)
    assert not ame_sql.shuffle(data, runs=23, **options).is_exhaustive


def test_runs_depend_on_the_seed_and_not_on_engine_row_order_or_batches(engine, monkeypatch):
    data, options = study("lalonde")
    first = ame_sql.shuffle(data, runs=12, **options).runs
    assert first.estimate.nunique() == 12
    assert set(ame_sql.shuffle(data, runs=12, seed=1, **options).runs.estimate).isdisjoint(
        first.estimate
    )
    monkeypatch.setattr(shuffling, "_BATCH_CELLS", 2500)
    source = engine.put("data", data.sample(frac=1, random_state=0))
    again = ame_sql.shuffle(source, db=engine.db, runs=12, **options).runs
    pd.testing.assert_frame_equal(first, again, rtol=1e-9)


@pytest.mark.parametrize("estimand", ["ATT", "ATC"])
def test_hazard_ratios_are_those_of_survival(engine, followed, estimand):
    data, options = followed
    options = options | {"source": engine.put("data", data), "db": engine.db, "outcome": None}
    options |= {"ratio": 2, "estimand": estimand}
    shuffles = ame_sql.shuffle(time="days", event="died", runs=4, **options)
    with ame_sql.nearest(**options) as result:
        fit = result.survival("days", "died").models.iloc[0]
    names = ["hazard_ratio", "hazard_ratio_low", "hazard_ratio_high", "log_hazard_std_error"]
    expected = list(fit[["hazard_ratio", "ci_low", "ci_high", "std_error"]])
    assert [shuffles.reference[name] for name in names] == pytest.approx(expected, rel=1e-9)
    assert shuffles.runs.hazard_ratio.nunique() == 4


def test_curves_are_those_of_survival(followed):
    data, options = followed
    options = options | {"ratio": 2, "exact": ["stratum"], "caliper": None, "outcome": None}
    # One treated unit to a stratum, so that every order gives the same groups.
    data = data.assign(stratum=data.groupby("treat").cumcount() % 90)
    data = data[(data.treat == 0) | ~data.duplicated(["treat", "stratum"])]
    curves = ame_sql.shuffle(data, time="days", event="died", runs=2, **options).curves
    with ame_sql.nearest(data, **options) as result:
        expected = result.survival("days", "died", times=list(curves.time.unique())).curves
    columns = ["treated", "time", "survival"]
    for _, curve in curves.groupby("run"):
        np.testing.assert_allclose(*(c[columns].dropna().astype(float) for c in (curve, expected)))


def test_the_pictures_show_every_run_and_say_what_the_spread_is_not(followed, tmp_path):
    data, options = followed
    shuffles = ame_sql.shuffle(data, time="days", event="died", runs=5, **options)
    figures = [shuffles.plot(kind) for kind in ("histogram", "hazard_ratio", "curves")]
    for figure in figures[:2]:
        assert sum(bar.get_height() for bar in figure.axes[0].containers[0]) == 5
    assert [len(each.get_segments()) for each in figures[2].axes[0].collections] == [5, 5]
    for text in (str(shuffles), *(figure.get_supxlabel() for figure in figures)):
        assert "not a standard error" in text
    with Image.open(shuffles.animate(tmp_path / "curves.gif")) as gif:
        assert gif.n_frames == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replace": True}, "only without replacement"),
        ({"estimand": "ATE"}, "only without replacement"),
        ({"into": "stored"}, "no option 'into'"),
        ({"runs": 10**6}, "runs must be a whole number from 2"),
        ({"time": "days"}, "go together"),
        ({"outcome": None}, "needs something to estimate"),
        ({"outcome": "g", "covariates": ["x1"]}, "several classes"),
        ({"time": "x1", "event": "died"}, "'x1' is missing, infinite or negative"),
        ({"time": "died", "event": "died"}, "'died' is not a number"),
        ({"time": "days", "event": "g"}, "event: 'g' holds"),
        ({"time": "days", "event": "days"}, "event: 'days' holds"),
        ({"max_distance": 0, "runs": 2}, "No units match"),
    ],
)
def test_shuffle_refuses_what_it_cannot_apply(followed, options, message):
    with pytest.raises(InputError, match=message):
        ame_sql.shuffle(followed[0], **followed[1] | options)


def test_a_comparison_keeps_the_bins_of_an_exact_column_for_every_method():
    data, options = study("synth")
    options |= {"covariates": ["x1", "x2"], "exact": ["x1"]}
    grid = ame_sql.compare(data, **options, method=["nearest", "exact"], bins={"x1": 4, "x2": 3})
    with ame_sql.nearest(data, **options, bins={"x1": 4}) as alone:
        assert dict(grid.table.loc[0, FIGURES]) == pytest.approx(dict(effect(alone)[FIGURES]))


def test_each_row_of_a_comparison_is_that_design_run_alone(engine):
    data, options = study("synth")
    options |= {"source": engine.put("data", data), "db": engine.db, "covariates": ["x1", "g"]}
    grid = {"method": ["nearest", "flame"], "caliper": [0.05, None], "C": 1, "bins": {"x1": 4}}
    comparison = ame_sql.compare(**options, **grid)
    alone = {
        "nearest, caliper=0.05": (ame_sql.nearest, {"caliper": 0.05}),
        "nearest, caliper=None": (ame_sql.nearest, {"caliper": None}),
        "flame, C=1": (ame_sql.flame, {"C": 1, "bins": {"x1": 4}}),
    }
    table = comparison.table.set_index("design")
    assert list(table.index) == list(alone)
    for name, (method, own) in alone.items():
        with method(**options, **own) as result:
            columns = [*FIGURES, "matched_share"]
            assert dict(table.loc[name, columns]) == pytest.approx(dict(effect(result)[columns]))
            assert table.max_smd[name] == pytest.approx(result.balance().smd_matched.abs().max())
    axes = comparison.plot().axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == list(alone)
    assert [each.get_xdata()[0] for each in axes.lines if each.get_marker() == "o"] == list(
        table.estimate
    )
    assert engine.tables() == {"data"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": [0.1, 1]}, "epsilon belongs to 'flame', 'dame'"),
        ({"calliper": 1}, "Did you mean 'caliper'"),
        ({"ratio": [1, 0]}, "ratio must be a whole number"),
        ({"ratio": []}, "or a list"),
        ({"method": "psm"}, "method must be one of"),
        ({"estimand": "ATE", "replace": [True, False]}, "nearest, replace=False: Pairs without"),
        ({"ratio": range(1, 600)}, "over 500 designs"),
        ({"outcome": None}, "needs an outcome"),
    ],
)
def test_a_grid_is_checked_before_the_source_is_opened(options, message):
    with pytest.raises(InputError, match=message):
        ame_sql.compare("no_such_table", covariates="all", **options)


def test_every_design_gets_all_the_rows_of_a_stream():
    data, holdout = read(), read("ame_holdout.csv")
    grid = {"method": ["flame", "exact"], "epsilon": [0.1, 1], "covariates": COVARIATES[:4]}
    stream, other = (pa.table(frame).to_reader(100) for frame in (data, holdout))
    streamed = ame_sql.compare(stream, holdout=other, **grid).table
    assert len(streamed) == 3
    pd.testing.assert_frame_equal(streamed, ame_sql.compare(data, holdout=holdout, **grid).table)


def test_the_commands_print_and_draw(tmp_path):
    picture = tmp_path / "picture.svg"
    grid = "--caliper", "0,none", "--replace", "true"
    nobody, everyone = printed("compare", *SYNTH, *grid, "--plot", picture)["effects"]
    assert (nobody["estimate"], nobody["matched_share"]) == (None, 0)
    assert (everyone["replace"], everyone["caliper"], everyone["matched_share"]) == (True, None, 1)
    assert "no estimate" in picture.read_text()
    assert "nearest, replace=True, caliper=None" in invoke("compare", *SYNTH, *grid).stdout

    files = "--plot", picture, "--gif", tmp_path / "runs.gif"
    shuffled = printed("shuffle", *SYNTH, "--runs", 3, *files)
    assert [each["run"] for each in shuffled["runs"]] == [1, 2, 3]
    assert "3 random orders" in picture.read_text()
    assert (tmp_path / "runs.gif").read_bytes().startswith(b"GIF")
    with pytest.raises(InputError, match=r"gif: .* must be a \.gif file"):
        invoke("shuffle", "no_such_table", "--covariates", "all", "--gif", picture)
