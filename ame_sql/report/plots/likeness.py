"""How alike the arms are: the Love plot, and the overlap of scores."""

from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter

from ame_sql.db.values import Record
from ame_sql.design.balance import ADEQUATE, TOLERABLE, imbalance_of
from ame_sql.report.data import ReportData
from ame_sql.report.plots import canvas as c


def balance(data: ReportData) -> c.Plot:
    """A row for each covariate at its worst level, and for each imbalance that no one level shows.
    The solid dot is what the verdict is on."""
    worst: dict[str, tuple[float, float]] = {}
    for row in [*data.summaries["balance"], *data.run.hidden_imbalance]:
        gaps = np.abs(np.array([row.get("smd_before"), _judged(row)], dtype=float))
        worst[row["covariate"]] = tuple(np.fmax(gaps, worst.get(row["covariate"], np.nan)))
    # Those left most unbalanced are never the ones cut.
    kept = sorted(worst, key=lambda name: tuple(-np.nan_to_num(worst[name][::-1])))[: c.MOST_ROWS]
    names = sorted(kept, key=lambda name: -np.nan_to_num(worst[name][0]))
    gaps = np.array([worst[name] for name in names]).T
    edge = 1.08 * gaps[np.isfinite(gaps)].max(initial=1.2 * TOLERABLE)
    before, after = np.minimum(gaps, edge)
    rows = np.arange(len(names))

    cut = f": the worst {len(names)} of {len(worst):,}" if len(names) < len(worst) else ""
    figure, (axes,) = c.canvas(f"Balance of covariates{cut}", c.tall(len(names)))
    axes.axvspan(0, ADEQUATE, color=c.GOOD, alpha=0.11, linewidth=0)
    axes.axvspan(ADEQUATE, TOLERABLE, color=c.FAIR, alpha=0.09, linewidth=0)
    axes.hlines(rows, before, after, color=c.PALE, linewidth=1.4)
    dots: dict[str, Any] = {"clip_on": False, "markersize": 6.5 if len(names) <= 15 else 5}
    axes.plot(before, rows, "o", color=c.MUTED, mfc="white", label="before matching", **dots)
    axes.plot(after, rows, "o", color=c.CONTROL, label="after", **dots)
    for y in np.flatnonzero(np.isinf(gaps).any(axis=0)).tolist():
        axes.text(edge * 0.97, y, "infinite", ha="right", va="bottom", fontsize=8, color=c.POOR)
    axes.set(xlim=(0, edge), xlabel="Absolute standardized difference")
    c.name_rows(axes, names)
    axes.tick_params(axis="y", pad=8)
    c.legend(axes)
    return figure


def _judged(row: Record) -> float | None:
    """Among many levels the verdict allows for chance, so the dot stays in the verdict's band."""
    size = imbalance_of(row)
    return size and min(
        size, {"adequate": ADEQUATE, "tolerable": TOLERABLE}.get(row["verdict"], size)
    )


def overlap(data: ReportData) -> c.Plot:
    """The treated above the line and the controls below, each as shares of its own arm."""
    (span,) = data.query("report/score_range")
    axis = c.Axis.over(span["low"], span["high"], 36)
    counts = np.zeros((2, 2, axis.bins))
    for row in data.query("report/score_bins", axis=axis):
        counts[int(row["treated"]), :, row["bin"]] = row["n"], row["n_matched"]

    figure, (axes,) = c.canvas("Overlap of scores")
    axes.use_sticky_edges = False
    for arm, name, colour, sign in ((1, "treated", c.TREATED, 1), (0, "controls", c.CONTROL, -1)):
        everyone, matched = sign * counts[arm] / counts[arm, 0].sum()
        width = axis.step * 0.9
        axes.bar(axis.centres, matched, width, color=colour, label=f"matched {name}")
        label = None if arm else "unmatched"
        axes.bar(axis.centres, everyone - matched, width, bottom=matched, color=c.PALE, label=label)
    axes.axhline(0, color="white", linewidth=1)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{abs(share) * 100:g}%"))
    own = data.run.settings["score"]
    axes.set(xlabel=c.plain(own) if own else "Propensity score", ylabel="Share of the arm")
    c.legend(axes)
    return figure
