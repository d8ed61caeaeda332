"""The groups' differences in outcome, and how much hidden bias they could bear."""

import numpy as np
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from scipy.ndimage import gaussian_filter1d

from ame_sql.db.values import Record
from ame_sql.design.design import arms_of
from ame_sql.report.data import ReportData
from ame_sql.report.plots import canvas as c
from ame_sql.report.summary import WHOM
from ame_sql.report.text import decimals

_REACH = 4  # SDs; a few far groups must not squeeze the rest into a line


def cate_density(data: ReportData) -> c.Plot:
    effect = data.effects()[0]
    arms = [bool(arm) for arm in arms_of(effect["estimand"])]
    (spread,) = data.query("report/spread", arms=arms)
    bandwidth = 0.9 * spread["sd"] * data.run.n_groups**-0.2
    low = max(spread["low"], spread["mean"] - _REACH * spread["sd"]) - 3 * bandwidth
    high = min(spread["high"], spread["mean"] + _REACH * spread["sd"]) + 3 * bandwidth
    axis = c.Axis.over(low, high, 301)
    counts = np.zeros(axis.bins + 2)
    for row in data.query("report/cate_bins", axis=axis, arms=arms):
        counts[row["bin"] + 1] = row["n"]
    shares = counts[1:-1] / counts.sum()
    density = gaussian_filter1d(shares, max(2, bandwidth / axis.step), mode="constant") / axis.step

    figure, (axes,) = c.canvas(f"Group differences, over the matched {WHOM[effect['estimand']]}")
    axes.fill_between(axis.centres, density, color=c.CONTROL, alpha=0.18, linewidth=0)
    axes.plot(axis.centres, density, color=c.CONTROL)
    if axis.low < 0 < axis.high:
        axes.axvline(0, color=c.PALE, linewidth=1, zorder=0)
    axes.axvline(effect["estimate"], color=c.TREATED, linewidth=2, label=_label(effect))
    beyond = counts[0] + counts[-1]
    note = f"\n{beyond:,.0f} of {counts.sum():,.0f} lie beyond this range" if beyond else ""
    axes.set(xlabel=_difference(data) + note, ylabel="Density", yticks=[], ylim=(0, None))
    c.legend(axes)
    return figure


def cate_by_size(data: ReportData) -> c.Plot:
    (spread,) = data.query("report/spread", arms=[False, True])
    cells = data.query("report/cate_by_size", axis=c.Axis.over(spread["low"], spread["high"], 60))
    size, cate, n = (np.array([cell[name] for cell in cells]) for name in ("size", "cate", "n"))

    effect = data.effects()[0]
    figure, (axes,) = c.canvas("Group differences by group size")
    area = 14 + 110 * np.sqrt((n - 1) / max(n.max() - 1, 20))
    label = "groups (a larger dot is more of them)" if n.max() > 1 else "groups"
    axes.scatter(size, cate, area, color=c.CONTROL, alpha=0.45, linewidths=0, label=label)
    axes.axhline(effect["estimate"], color=c.TREATED, linewidth=2, label=_label(effect))
    axes.set(xscale="log", xlabel="Units in the group", ylabel=_difference(data, 12))
    axes.set_xlim(size.min() / 1.3, size.max() * 1.3)
    if size.max() <= 10:
        axes.set_xticks(range(round(size.min()), round(size.max()) + 1))
    else:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if size.max() < 2000 else (1,)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    c.legend(axes)
    return figure


def sensitivity(data: ReportData) -> c.Plot:
    found = data.sensitivity
    bounds, critical, level = found.bounds, found.critical_gamma, found.alpha
    top = bounds.gamma.max()

    figure, (axes,) = c.canvas("Sensitivity to hidden bias")
    axes.fill_between(bounds.gamma, bounds.p_lower, bounds.p_upper, color=c.CONTROL, alpha=0.1)
    axes.plot(bounds.gamma, bounds.p_upper, color=c.CONTROL, linewidth=2, label="at worst")
    axes.plot(bounds.gamma, bounds.p_lower, color=c.CONTROL, linestyle=":", label="at best")
    axes.axhline(level, color=c.MUTED, linewidth=1, linestyle="--", label=f"{level:g}")
    if critical:
        axes.plot(critical, level, "o", color=c.TREATED, label=f"lost at {critical:,.2f}")
    axes.set(xlabel="Hidden bias (Gamma)", ylabel="One-sided p-value", xlim=(1, top))
    ceiling = max(2 * level, bounds.p_upper.max())
    axes.set_ylim(-0.02 * ceiling, 1.04 * ceiling)
    c.legend(axes)
    return figure


def _label(effect: Record) -> str:
    return f"{effect['estimand']} {effect['estimate']:z,.{decimals(effect)}f}"


def _difference(data: ReportData, most: int = 24) -> str:
    return f"Difference in {c.plain(data.outcome_label, most)} (CATE)"
