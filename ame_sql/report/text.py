"""Numbers, names, tables and sections as every summary lays them out."""

import math
import textwrap
from collections.abc import Mapping, Sequence

from ame_sql.db.values import Record
from ame_sql.store.record import Run

_WIDTH, _MARGIN = 100, 12
_MOST_NAMES = 60


class Verbatim(str):
    """A line of a table, which is never wrapped."""


def sectioned(title: str, sections: Mapping[str, Sequence[str]]) -> str:
    """A section without lines is left out."""
    return "\n\n".join([printable(title), *(_section(*s) for s in sections.items() if s[1])])


def text_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [header, *([f"{v:,}" if isinstance(v, int) else str(v) for v in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [">" if isinstance(v, int) else "<" for v in rows[0]]
    lines = (
        "  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, aligns, widths, strict=True))
        for row in cells
    )
    return [Verbatim(line.rstrip()) for line in lines]


def _section(heading: str, lines: Sequence[str]) -> str:
    wrapped = []
    for line in lines:
        text = printable(line)
        is_table = isinstance(line, Verbatim)
        wrapped += (
            [text] if is_table else textwrap.wrap(text, _WIDTH - _MARGIN, break_on_hyphens=False)
        )
    return heading.ljust(_MARGIN) + ("\n" + " " * _MARGIN).join(wrapped)


def named(names: Sequence[str], most: int = _MOST_NAMES) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def percent(share: float) -> str:
    return f"{min(share, 0.999):.1%}" if share < 1 else "100%"


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def decimals(row: Record) -> int:
    """As many as an effect's standard error warrants."""
    size = row["std_error"] or abs(row["estimate"]) / 100 or 1
    size = max(size, abs(row["estimate"]) * 1e-6)
    return min(12, max(0, 1 - math.floor(math.log10(size))))


def number(value: float) -> str:
    return f"{value:z,.0f}" if abs(value) >= 1000 else f"{value:z.4g}"


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def lift(row: Record) -> list[str]:
    """An effect's lift and the ends of its interval, in percent. Empty unless the controls' mean
    is clearly above zero: a percentage of it would then have the wrong sign, or no bounds."""
    if row.get("lift_low") is None or row["mean_control"] <= 0:
        return []
    width = 100 * (row["lift_high"] - row["lift_low"])
    digits = 0 if width > 50 else 1 if width > 0.5 or not width else 2 if width > 0.05 else 3
    return [f"{row[name]:+z,.{digits}%}" for name in ("lift", "lift_low", "lift_high")]


def source_of(run: Run) -> str:
    return f"a {run.source_kind}" if run.source_kind in ("query", "frame") else run.source
