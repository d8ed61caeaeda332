"""The plots of one match: how alike its arms are, its outcomes, and its rounds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from scipy.ndimage import gaussian_filter1d

from ame_sql.db.values import Record
from ame_sql.design.balance import ADEQUATE, TOLERABLE, imbalance_of
from ame_sql.design.design import arms_of
from ame_sql.report.data import ReportData
from ame_sql.report.plots import canvas as c
from ame_sql.report.plots.forest import draw
from ame_sql.report.summary import WHOM
from ame_sql.report.text import decimals


def forest(data: ReportData) -> c.Plot:
    return draw(data, data.answers, segmented=bool(data.asked.by))


def balance(data: ReportData) -> c.Plot:
    return balance_of([*data.summaries["balance"], *data.run.hidden_imbalance], data.term)


def balance_of(table: Sequence[Record], label: Callable[[str], str] = str) -> c.Plot:
    """A row for each covariate at its worst level, and for each imbalance that no one level shows.
    The solid dot is what the verdict is on."""
    worst: dict[str, tuple[float, float]] = {}
    for row in table:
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
    c.name_rows(axes, list(map(label, names)), 30)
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
    axes.set(
        xlabel=c.plain(data.label(own)) if own else "Propensity score", ylabel="Share of the arm"
    )
    c.legend(axes)
    return figure


# The groups' differences in outcome, and how much hidden bias they could bear.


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


# The rounds of FLAME and DAME, from the table `iterations`.


_MOST_MARKED = 40  # rounds; more would run together


def match_quality(data: ReportData) -> c.Plot:
    run, rounds, total = data.run, data.summaries["iterations"], len(data.run.spec.book.names)
    lost = [len(each.dropped) for each in data.rounds]
    fruitful = [
        n
        for n, row in zip(lost, rounds, strict=True)
        if row["n_treated_matched"] or row["n_control_matched"]
    ]
    ordinals = np.arange(min(fruitful, default=0), max(fruitful, default=0) + 1)
    step = -(-len(ordinals) // 9)
    last = ordinals[-1] + 1.6 * step  # where the unmatched stand

    figure, (axes,) = c.canvas("Units by the number of covariates matched on")
    below = np.zeros(len(ordinals) + 1)
    for arm, label, colour in (
        ("treated", "treated", c.TREATED),
        ("control", "controls", c.CONTROL),
    ):
        matched = np.bincount(lost, [row[f"n_{arm}_matched"] for row in rounds])[ordinals]
        counts = np.r_[matched, getattr(run.usable.less(run.holdout), arm) - matched.sum()]
        bars = axes.bar(np.r_[ordinals, last], counts, 0.8, bottom=below, color=colour, label=label)
        bars[-1].set_alpha(0.45)
        below += counts
    if step == 1:
        labels = [_share(n / below.sum()) for n in below]
        axes.bar_label(bars, labels, padding=2, fontsize=9, color=c.MUTED)
    ticks = ordinals[::step]
    names = [*(str(total - n) if n else f"all {total}" for n in ticks), "unmatched"]
    axes.set_xticks([*ticks, last], names)
    axes.set(
        xlabel=f"Covariates matched on, of {total:,}", ylabel="Units", ylim=(0, below.max() * 1.1)
    )
    c.whole_numbers(axes.yaxis, 6)
    c.legend(axes)
    return figure


def dropped(data: ReportData) -> c.Plot:
    sets = [each.dropped for each in data.rounds]
    every = data.run.spec.book.names
    first = {name: at for at, names in reversed(list(enumerate(sets))) for name in names}
    names = sorted(every, key=lambda name: (first.get(name, len(sets)), name))[: c.MOST_ROWS]

    cut = f": the first {len(names)} of {len(every):,}" if len(names) < len(every) else ""
    figure, (axes,) = c.canvas(f"Covariates dropped in each round{cut}", c.tall(len(names)))
    colours = {"matched on": c.CONTROL, "dropped": c.RULE}
    axes.imshow(
        [[name in each for each in sets] for name in names],
        ListedColormap(list(colours.values())),
        aspect="auto",
        interpolation="nearest",
        vmin=0,
        vmax=1,
        extent=(0.5, len(sets) + 0.5, len(names) - 0.5, -0.5),
    )
    axes.hlines(np.arange(len(names)) + 0.5, 0.5, len(sets) + 0.5, color="white", linewidth=1.5)
    if len(sets) <= _MOST_MARKED:
        axes.vlines(np.arange(len(sets)) + 0.5, -0.5, len(names), color="white", linewidth=1.5)
    for label, colour in colours.items():
        axes.add_patch(Rectangle((1, 0), 0, 0, facecolor=colour, label=label))
    axes.grid(False)
    axes.spines["bottom"].set_visible(False)
    axes.set_xlabel("Round")
    c.whole_numbers(axes.xaxis)
    c.name_rows(axes, list(map(data.label, names)), 30)
    c.legend(axes)
    return figure


def pe(data: ReportData) -> c.Plot:
    rounds, errors, factors = (
        np.array([row[name] for row in data.summaries["iterations"]], dtype=float)
        for name in ("iteration", "pe", "bf")
    )
    title = "Predictive error and balancing factor by round"
    figure, (upper, lower) = c.canvas(title, 3.9, nrows=2, sharex=True)
    marker = "o" if len(rounds) <= _MOST_MARKED else ""
    upper.plot(rounds, errors, color=c.TREATED, marker=marker, markersize=4, clip_on=False)
    # From zero, so that noise in the error does not look like a trend.
    upper.set_ylim(0, errors.max() * 1.15 or 1)
    upper.set_ylabel("Weight dropped" if data.run.settings["weights"] else "Error (PE)")
    if marker:
        lower.bar(rounds, factors, 0.7, color=c.CONTROL)
    else:
        lower.stairs(factors, np.r_[0, rounds] + 0.5, fill=True, color=c.CONTROL)
    lower.set(xlabel="Round", ylabel="Matched (BF)", ylim=(0, None), xlim=(0.4, len(rounds) + 0.6))
    c.whole_numbers(lower.xaxis)
    figure.align_ylabels()
    return figure


def _share(share: float) -> str:
    if 0 < share < 0.005 or 0.995 <= share < 1:
        return "<1%" if share < 0.5 else ">99%"
    return f"{share:.0%}" if share else ""
