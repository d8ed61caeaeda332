"""A result's plots, its report, and its summary in a notebook."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ame_sql.report.page import report_html, summary_html
from ame_sql.report.plots.kinds import FORMATS, check_matplotlib, draw
from ame_sql.report.subject import Subject
from ame_sql.store.export import check_file, placing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ame_sql.report.plots.canvas import Plot
    from ame_sql.results.result import Result

FilePath = str | os.PathLike[str]


class Visuals:
    def plot(self, kind: str, out: FilePath | None = None) -> Figure:
        """A matplotlib figure, also saved to `out` if that names a .png, .svg or .pdf file.

        The kinds are "balance", "overlap", "match_quality", "cate_density", "cate_by_size",
        "dropped", "pe" and "sensitivity".
        """
        return saved(draw(self._subject(), kind), out)

    def report(self, path: FilePath) -> Path:
        """Write one self-contained HTML page, for a reader who is not a statistician."""
        file = check_report(path, cast("Result", self)._inputs)
        return write_file(file, report_html(self._subject()).encode())

    def _repr_html_(self) -> str:
        return summary_html(self._subject())

    def _subject(self) -> Subject:
        result = cast("Result", self)
        home, curve = result._home, result._sensitivity_curve
        return Subject(result._small, result._design, home.tables, home.open, curve)


def check_report(path: Any, inputs: Iterable[Any] = ()) -> Path:
    check_matplotlib()
    return check_file(path, inputs, "report", (".html", ".htm"))


def check_picture(path: Any, option: str = "out", formats: Sequence[str] = FORMATS) -> Path:
    check_matplotlib()
    return check_file(path, (), option, formats)


def saved(figure: Plot, out: FilePath | None, option: str = "out") -> Plot:
    if out is not None:
        path = check_picture(out, option)
        write_file(path, figure.to_bytes(path.suffix[1:]))
    return figure


def write_file(path: Path, content: bytes) -> Path:
    with placing([path], path.name) as aside:
        (aside / path.name).write_bytes(content)
    return path
