"""The rounds of FLAME and DAME, from the table `iterations`."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle

from ame_sql.report.data import ReportData
from ame_sql.report.plots import canvas as c

_MOST_MARKED = 40  # rounds; more would run together


def match_quality(data: ReportData) -> c.Plot:
    run, rounds, total = data.run, data.summaries["iterations"], len(data.run.spec.book.names)
    lost = [len(each.dropped) for each in data.rounds]
    fruitful = [
        n
        for n, row in zip(lost, rounds, strict=True)
        if row["n_treated_matched"] or row["n_control_matched"]
    ]
    places = np.arange(min(fruitful, default=0), max(fruitful, default=0) + 1)
    step = -(-len(places) // 9)
    last = places[-1] + 1.6 * step  # where the unmatched stand

    figure, (axes,) = c.canvas("Units by the number of covariates matched on")
    below = np.zeros(len(places) + 1)
    for arm, label, colour in (
        ("treated", "treated", c.TREATED),
        ("control", "controls", c.CONTROL),
    ):
        matched = np.bincount(lost, [row[f"n_{arm}_matched"] for row in rounds])[places]
        counts = np.r_[matched, getattr(run.usable.less(run.holdout), arm) - matched.sum()]
        bars = axes.bar(np.r_[places, last], counts, 0.8, bottom=below, color=colour, label=label)
        bars[-1].set_alpha(0.45)
        below += counts
    if step == 1:
        labels = [_share(n / below.sum()) for n in below]
        axes.bar_label(bars, labels, padding=2, fontsize=9, color=c.MUTED)
    ticks = places[::step]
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
    c.name_rows(axes, names)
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
