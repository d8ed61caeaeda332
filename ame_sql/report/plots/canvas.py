"""What all figures share: size, colours, safe labels, and saving. No global state is touched."""

import io
import textwrap
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ame_sql.data.sample import Floats
from ame_sql.report.text import printable

INK, MUTED, RULE, PALE = "#1d2733", "#5b6775", "#e3e7ec", "#b9c2cc"
TREATED, CONTROL = "#d1662b", "#2a6f9e"
GOOD, FAIR, POOR = "#2e7d5b", "#b7791f", "#b83232"
VERDICTS = {"adequate": GOOD, "tolerable": FAIR, "serious": POOR}
WIDTH = 5.8  # inches; narrow enough to be read on a phone
MOST_ROWS = 60
_TITLE: dict[str, Any] = {"x": 0.012, "ha": "left", "size": 11.5, "weight": "bold", "color": INK}


class Plot(Figure):
    """A figure that shows itself in a notebook without pyplot."""

    def retitle(self, title: str) -> None:
        """Users' text, wrapped to the figure's width."""
        lines = textwrap.wrap(printable(title), 52, max_lines=3, placeholder="…")
        self.suptitle("\n".join(lines).replace("$", r"\$"), **_TITLE)

    def to_bytes(self, format: str) -> bytes:
        stream = io.BytesIO()
        # An SVG keeps text as text, so its reader's fonts supply any script that ours lack.
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ame_sql"}):
            if format != "svg":
                self.savefig(stream, format=format, dpi=160)
                return stream.getvalue()
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
                self.savefig(stream, format=format, metadata=unsigned)
        return stream.getvalue()

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png")


class Axis(NamedTuple):
    """Equal bins, as macros/histogram.sql reads them."""

    low: float
    high: float
    bins: int

    @classmethod
    def over(cls, low: float, high: float, bins: int) -> Self:
        """A range that is all but a point is widened."""
        is_point = high - low <= 1e-9 * max(abs(low), abs(high))
        margin = (abs(low) / 10 or 0.5) if is_point else 0.0
        return cls(float(low - margin), float(high + margin), bins)

    @property
    def step(self) -> float:
        return (self.high - self.low) / self.bins

    @property
    def centres(self) -> Floats:
        return self.low + self.step * (np.arange(self.bins) + 0.5)


def canvas(
    title: str, height: float = 3.5, width: float = WIDTH, **grid: Any
) -> tuple[Plot, list[Axes]]:
    figure = Plot(figsize=(width, height), layout="constrained", facecolor="white")
    figure.suptitle(title, **_TITLE)
    panels = list(figure.subplots(squeeze=False, **grid).flat)
    for axes in panels:
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color(PALE)
        axes.tick_params(which="both", length=0, labelsize=9.5, labelcolor=MUTED, pad=4)
        axes.grid(axis="y", color=RULE, linewidth=0.8)
        axes.set_axisbelow(True)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set(color=MUTED, fontsize=10)
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:z,.10g}"))
    return figure, panels


def tall(rows: int) -> float:
    """The height of a figure with a line of text for each row."""
    return max(2.6, 1.4 + rows * (0.28 if rows <= 15 else 0.17))


def name_rows(axes: Axes, names: list[str], most: int = 24) -> None:
    """Label rows 0, 1, ... from the top. Where rows are few, a long name takes two lines."""

    def fitted(name: str) -> str:
        first, *rest = textwrap.wrap(name, most) if len(name) > most and name.strip() else [name]
        if not rest or len(names) > 15:
            return plain(name, most)
        return f"{plain(first, most)}\n{plain(' '.join(rest), most)}"

    axes.set_yticks(range(len(names)), list(map(fitted, names)), color=INK, linespacing=0.9)
    axes.set_ylim(len(names) - 0.5, -0.5)


def legend(axes: Axes) -> None:
    """In one line, above the axes."""
    axes.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=4,
        frameon=False,
        fontsize=9.5,
        labelcolor=MUTED,
        borderaxespad=0.1,
        handletextpad=0.4,
        handlelength=1.4,
        columnspacing=1.2,
    )


def footnote(figure: Plot, text: str) -> None:
    figure.supxlabel(text, x=0.012, ha="left", size=9, style="italic", color=MUTED)


def whole_numbers(axis: Any, most: int = 8) -> None:
    axis.set_major_locator(MaxNLocator(most, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def plain(text: str, most: int = 24) -> str:
    """Users' text as a label: short, with both its ends, and never read as mathematics."""
    text = printable(text)
    if len(text) > most:
        text = f"{text[: most - 8]}…{text[-7:]}"
    return text.replace("$", r"\$")
