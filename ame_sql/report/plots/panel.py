"""The plots of a study over time, from one outcome's rows of `by_period`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from ame_sql.data.sample import Floats
from ame_sql.db.values import Record
from ame_sql.report.plots import canvas as c

_ROLES = {
    "placebo": ("placebo", c.CONTROL),
    "matched": ("used for matching", c.MUTED),
    "baseline": ("baseline", c.MUTED),
    "effect": ("effect", c.TREATED),
}


def event_study(periods: Sequence[Record]) -> c.Plot:
    title = f"Effect on {c.plain(periods[0]['outcome'])}"
    figure, (axes, counts) = c.canvas(title, 4.1, nrows=2, sharex=True, height_ratios=[5, 1])
    axes.axhline(0, color=c.INK, linewidth=0.8)
    width = min(1.0, 30 / len(periods))
    for role, (label, colour) in _ROLES.items():
        if rows := [row for row in periods if row["role"] == role]:
            x, y = _columns(rows, "relative_period", "estimate")
            for name, weight in (("band", 1), ("ci", 2.8)):
                low, high = _columns(rows, f"{name}_low", f"{name}_high")
                axes.vlines(x, low, high, color=colour, linewidth=weight * width)
            fill = "white" if colour == c.MUTED else colour
            axes.plot(x, y, "o", color=colour, mfc=fill, markersize=2 + 3.5 * width, label=label)
    _mark(axes, periods)
    x, adopters = _columns(periods, "relative_period", "n_treated")
    counts.bar(x, adopters, 0.7, color=c.PALE)
    counts.set(xlabel="Periods since adoption", ylabel="Adopters", yticks=[0, adopters.max()])
    c.legend(axes)
    return figure


def curves(periods: Sequence[Record]) -> c.Plot:
    figure, (axes,) = c.canvas(f"Mean {c.plain(periods[0]['outcome'])}")
    x, adopters, controls = _columns(periods, "relative_period", "mean_treated", "mean_matched")
    axes.plot(x, controls, ".-", color=c.CONTROL, label="matched controls")
    axes.plot(x, adopters, ".-", color=c.TREATED, label="adopters")
    _mark(axes, periods, "used for matching")
    axes.set(xlabel="Periods since adoption")
    c.legend(axes)
    return figure


def _columns(rows: Sequence[Record], *names: str) -> Floats:
    return np.array([[row[name] for row in rows] for name in names], dtype=float)


def _mark(axes: Axes, periods: Sequence[Record], label: str | None = None) -> None:
    """Adoption, and the periods that were matched on."""
    axes.axvline(-0.5, color=c.MUTED, linewidth=0.9, linestyle=":")
    if matched := [row["relative_period"] for row in periods if row["role"] == "matched"]:
        axes.axvspan(min(matched) - 0.5, -0.5, color=c.RULE, linewidth=0, zorder=0, label=label)
    c.whole_numbers(axes.xaxis, 10)
