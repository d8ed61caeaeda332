"""A tree, drawn."""

import textwrap
from itertools import count
from typing import Any

from ame_sql.policy.rules import RuleDetails, Tree
from ame_sql.report.plots.canvas import Plot
from ame_sql.report.policy import question
from ame_sql.report.text import printable

_FILLS = ("#e4e4e4", "#b3d7f2", "#fbd9a5", "#bfe5c7", "#e7c6e0", "#f5f0a9")
_LEAF_INCHES, _LEVEL_INCHES = 1.7, 1.15
_LINE = 24  # characters


def draw(rule: Tree, details: RuleDetails) -> Plot:
    figure = Plot()
    axes = figure.add_axes((0, 0, 1, 1))
    leaves, levels = count(), [0]

    def box(x: float, y: float, text: str, fill: str, edge: str) -> None:
        style: dict[str, Any] = {"boxstyle": "round,pad=0.45", "facecolor": fill, "edgecolor": edge}
        lines = textwrap.fill(printable(text), _LINE, max_lines=4, break_on_hyphens=False)
        axes.text(x, -y, lines, ha="center", va="center", size=9, bbox=style, parse_math=False)

    def ordinal(node: Tree, level: int) -> float:
        levels.append(level)
        if isinstance(node, int):
            x = float(next(leaves))
            box(x, level, details["names"][node], _FILLS[node % len(_FILLS)], "none")
            return x
        ends = {"yes": ordinal(node.yes, level + 1), "no": ordinal(node.no, level + 1)}
        x = sum(ends.values()) / 2
        for answer, end in ends.items():
            axes.plot([x, end], [-level, -level - 1], color="#888888", linewidth=1)
            box((x + end) / 2, level + 0.5, answer, "white", "none")
        box(x, level, question(node.test, details["features"]), "white", "#444444")
        return x

    ordinal(rule, 0)
    width, depth = next(leaves), max(levels)
    axes.set(xlim=(-0.6, width - 0.4), ylim=(-depth - 0.4, 0.4))
    axes.set_axis_off()
    figure.set_size_inches(_LEAF_INCHES * (width + 0.2), _LEVEL_INCHES * (depth + 0.8))
    return figure
