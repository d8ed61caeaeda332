"""The forest plot of a match's outcomes, ratios and segments."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ame_sql.data.sample import Floats
from ame_sql.db.values import Record
from ame_sql.report.data import Answer, ReportData
from ame_sql.report.plots import canvas as c
from ame_sql.report.text import lift, p_text

_VAGUE = 4  # times the median interval; a few tiny segments must not squeeze the rest into a line


def draw(data: ReportData, answers: Sequence[Answer], *, segmented: bool) -> c.Plot:
    """A panel for each answer, on its own scale. Zero is at the same place in all of them."""
    shown = [_rows(data, answer) if segmented else [("", answer.overall)] for answer in answers]
    heights = [len(rows) * (0.26 if len(rows) <= 15 else 0.18) + 0.08 for rows in shown]
    figure, panels = c.canvas(
        "",
        0.85 + sum(heights) + (0.78 if segmented else 0.6) * len(shown),
        nrows=len(shown),
        height_ratios=heights,
    )
    by = f", by {data.segmented_by}" * segmented
    figure.retitle(f"The effect of {data.treatment}{by}")
    ends = [_ends(answer, rows) for answer, rows in zip(answers, shown, strict=True)]
    scales = [abs(each).max() or 1 for each in ends]
    spans = np.concatenate([each / scale for each, scale in zip(ends, scales, strict=True)])
    left, right = min(spans.min(), -0.05) - 0.05, max(spans.max(), 0.05) + 0.05
    for axes, answer, rows, scale in zip(panels, answers, shown, scales, strict=True):
        axes.set_xlim(left * scale, right * scale)
        _panel(axes, answer, rows)
        if segmented:
            axes.set_xlabel(_caption(answer, len(rows) - 1), loc="left", size=9)
    figure.legend(
        [
            Line2D([], [], color=c.CONTROL, marker="o", linewidth=2),
            Line2D([], [], color=c.MUTED, marker="o", mfc="white", linestyle=""),
        ],
        [f"effect ({data.run.estimand}) and 95% interval", "difference before matching"],
        loc="outside lower center",
        ncols=2,
        frameon=False,
        fontsize=9.5,
        labelcolor=c.MUTED,
    )
    return figure


def _rows(data: ReportData, answer: Answer) -> list[tuple[str, Record]]:
    """Everyone, then the largest segments in their own order."""
    rows = answer.segments
    kept = sorted(range(len(rows)), key=lambda at: -data.described(rows[at]))[: c.MOST_ROWS]
    return [("All", answer.overall), *((data.segment(rows[at]), rows[at]) for at in sorted(kept))]


def _ends(answer: Answer, rows: Sequence[tuple[str, Record]]) -> Floats:
    """The values that the axis must hold. The vaguest rows may at most double its reach."""
    names = "ci_low", "ci_high", "estimate", "raw_difference"
    ends = answer.scale * np.array([[row.get(name) or 0.0 for name in names] for _, row in rows])
    widths = ends[:, 1] - ends[:, 0]
    precise = ends[widths <= _VAGUE * np.median(widths[widths > 0].tolist() or [0])]
    reach = 2 * abs(precise).max()
    return np.asarray(np.clip(ends, -reach, reach))


def _panel(axes: Axes, answer: Answer, rows: Sequence[tuple[str, Record]]) -> None:
    unit = " (percentage points)" * answer.is_share
    name = c.plain(answer.label, 30 if unit else 44) + unit
    axes.set_title(name, loc="left", size=10, fontweight="bold", color=c.INK, pad=4)
    axes.axvline(0, color=c.MUTED, linewidth=1)
    low, high = axes.get_xlim()
    size = 6 if len(rows) <= 15 else 4.5
    for y, (_, row) in enumerate(rows):
        colour = c.INK if len(rows) > 1 and not y else c.CONTROL
        if (raw := row.get("raw_difference")) is not None:
            axes.plot(answer.scale * raw, y, "o", color=c.MUTED, mfc="white", markersize=size)
        if row["std_error"] is not None:
            span = [answer.scale * row["ci_low"], answer.scale * row["ci_high"]]
            axes.plot(span, [y, y], color=colour, linewidth=2, label="interval")
        x = answer.scale * row["estimate"]
        marker = "<" if x < low else ">" if x > high else "o"
        dot = min(max(x, low), high), y, marker
        axes.plot(*dot, color=colour, markersize=size, clip_on=False, label="estimate")
    c.name_rows(axes, [name for name, _ in rows], 28)
    axes.locator_params(axis="x", nbins=4)
    if any(lifts := [(lift(row) or [""])[0] for _, row in rows]):
        side = axes.secondary_yaxis("right")
        side.set_yticks(range(len(rows)), lifts)
        side.tick_params(length=0, labelsize=9.5, labelcolor=c.INK, pad=8)
        side.spines["right"].set_visible(False)
        corner = {"xycoords": "axes fraction", "textcoords": "offset points"}
        axes.annotate("lift", (1, 1), (8, 4), size=9.5, color=c.MUTED, **corner)  # type: ignore[arg-type]


def _caption(answer: Answer, shown: int) -> str:
    cut = f"The largest {shown} of {len(answer.segments):,}. " * (shown < len(answer.segments))
    if (p_value := answer.p_heterogeneity) is None:
        return cut
    return (
        f"{cut}{'Segments differ' if p_value < 0.05 else 'No clear difference'}: {p_text(p_value)}"
    )
