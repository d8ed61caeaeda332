"""Repeated matches: the forest plot of a grid, and the histogram and curves of a shuffle."""

import io
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.ticker import PercentFormatter
from PIL import Image

from ame_sql.db.values import Record
from ame_sql.errors import InputError
from ame_sql.report.plots import canvas as c
from ame_sql.report.summary import design_name
from ame_sql.report.text import percent
from ame_sql.runner.shuffling import Runs

Reveal = Callable[[int], None]  # shows only that many of the runs
_FRAMES = 30
_MOST_CURVES = 1000  # more would not change the picture
_CAVEAT = "The spread comes from the order alone. It is not a standard error."


def forest(rows: Sequence[Record], outcome: str) -> c.Plot:
    names = [design_name(row) for row in rows]
    longest = min(max(map(len, names)), 90)
    title = f"The effect on {c.plain(outcome)}, by design"
    size = c.tall(len(rows)) + 0.2, 5.9 + 0.075 * longest
    figure, (axes, side) = c.canvas(title, *size, ncols=2, sharey=True, width_ratios=[3.4, 2])
    axes.axvline(0, color=c.MUTED, linewidth=1)
    side.axis("off")
    side.set_xlim(0, 1)
    for x, heading in ((0.3, "matched"), (1, "worst SMD")):
        side.text(x, 1.01, heading, ha="right", transform=side.transAxes, color=c.MUTED, size=9.5)
    for y, row in enumerate(rows):
        side.text(0.3, y, percent(row["matched_share"]), ha="right", va="center", size=9.5)
        colour = c.VERDICTS.get(row["verdict"], c.MUTED)
        balance = (
            "no estimate" if row["max_smd"] is None else f"{row['verdict']} {row['max_smd']:.2f}"
        )
        side.text(1, y, balance, ha="right", va="center", color=colour, size=9.5)
        if row["std_error"] is not None:
            axes.plot([row["ci_low"], row["ci_high"]], [y, y], color=colour, linewidth=2)
        if row["estimate"] is not None:
            axes.plot(row["estimate"], y, "o", color=colour)
    axes.locator_params(axis="x", nbins=4)
    axes.set_xlabel(f"{rows[0]['estimand']}, with its 95% interval")
    c.name_rows(axes, names, 90)
    return figure


def picture(runs: Runs, kind: str) -> tuple[c.Plot, Reveal]:
    if kind == "curves":
        figure, reveal = _curves(runs)
    else:
        is_effect = kind == "histogram" and runs.outcome
        figure, reveal = _histogram(runs, "estimate" if is_effect else "hazard_ratio")
    c.footnote(figure, _CAVEAT)
    return figure, reveal


def animation(runs: Runs, kind: str) -> bytes:
    """A GIF in which the runs pile up, slowly at first."""
    figure, reveal = picture(runs, kind)
    figure.set_dpi(110)
    counter = figure.text(0.988, 0.012, "", ha="right", va="bottom", size=9, color=c.INK)
    screen = FigureCanvasAgg(figure)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # so that the frames do not shift
    frames = []
    total = min(len(runs.rows), _MOST_CURVES) if kind == "curves" else len(runs.rows)
    for shown in np.unique(np.geomspace(1, total, _FRAMES).round().astype(int)).tolist():
        reveal(shown)
        counter.set_text(f"run {shown:,}")
        pixels, size = screen.print_to_buffer()  # type: ignore[no-untyped-call]
        frames.append(Image.frombytes("RGBA", size, pixels).convert("RGB"))
    stream, pauses = io.BytesIO(), [220] * (len(frames) - 1) + [2500]
    frames[0].save(stream, "GIF", save_all=True, append_images=frames[1:], duration=pauses, loop=0)
    return stream.getvalue()


def _histogram(runs: Runs, name: str) -> tuple[c.Plot, Reveal]:
    values = runs.column(name)
    if not (known := values[np.isfinite(values)].tolist()):
        raise InputError("No run has a hazard ratio: that takes events in both arms.")
    axis = c.Axis.over(min(known), max(known), 31)

    def counts(shown: int) -> list[int]:
        return list(np.histogram(values[:shown], axis.bins, (axis.low, axis.high))[0])

    what = "Estimates" if name == "estimate" else "Hazard ratios"
    figure, (axes,) = c.canvas(f"{what} over {runs.extent}", 3.7)
    bars = axes.bar(axis.centres, counts(len(values)), axis.step * 0.92, color=c.CONTROL)
    if (own := runs.reference[name]) is not None:
        axes.axvline(own, color=c.TREATED, linewidth=2, label=f"in order {runs.order!r}")
        c.legend(axes)
    label = f"{runs.estimand} on {c.plain(str(runs.outcome))}"
    axes.set(xlabel=label if name == "estimate" else "Hazard ratio", ylabel="Runs")
    c.whole_numbers(axes.yaxis, 6)

    def reveal(shown: int) -> None:
        for bar, count in zip(bars, counts(shown), strict=True):
            bar.set_height(count)

    return figure, reveal


def _curves(runs: Runs) -> tuple[c.Plot, Reveal]:
    curves = runs.curves[:_MOST_CURVES]
    extent = runs.extent if len(curves) == len(runs.rows) else f"the first {len(curves):,} orders"
    figure, (axes,) = c.canvas(f"Survival over {extent}", 3.9)
    heights = curves.repeat(2, axis=2)[:, :, :-1]  # each holds until the next time
    steps = np.stack(np.broadcast_arrays(runs.times.repeat(2)[1:], heights), axis=-1)
    bundles, latest = [], []
    for arm, (label, colour) in enumerate((("controls", c.CONTROL), ("treated", c.TREATED))):
        bundles.append(LineCollection([], colors=colour, linewidths=0.8, rasterized=True))
        axes.add_collection(bundles[arm])
        latest += axes.plot([], [], color=colour, linewidth=1.8, label=label)
    axes.set(xlabel=c.plain(str(runs.time)), ylabel="Share without the event")
    axes.set(xlim=(0, runs.times[-1] or 1), ylim=(max(0, np.nanmin(curves) - 0.05), 1.01))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    c.legend(axes)

    def pile(shown: int) -> None:
        for arm, bundle in enumerate(bundles):
            bundle.set_segments(list(steps[:shown, arm]))
            bundle.set_alpha(max(0.02, 0.9 / shown**0.55))

    def reveal(shown: int) -> None:
        pile(shown)
        for arm, line in enumerate(latest):
            line.set_data(*steps[shown - 1, arm].T)

    pile(len(curves))
    return figure, reveal
