"""The options of a report and of a plot."""

import os
from typing import Any, Literal

from ame_sql.settings.common import FILE, Labels, MissingOutcome, OutputOptions
from ame_sql.settings.effects import Effects, Ratios
from ame_sql.settings.options import CHOICE, Kind, OptionalNames, Options, option, shared

PlotKind = Literal[
    "balance",
    "overlap",
    "match_quality",
    "sensitivity",
    "cate_density",
    "cate_by_size",
    "dropped",
    "pe",
    "forest",
]
# Checked where the file is claimed, which knows its formats and what it must not replace.
_TARGET = Kind(FILE.expected, lambda value: True, metavar="FILE")


class Presentation(Options):
    """Which effects to show, and in what words."""

    title: str | None = shared(OutputOptions, "title")
    labels: Labels = shared(OutputOptions, "labels")
    outcomes: OptionalNames = shared(Effects, "outcomes")
    ratios: Ratios = shared(Effects, "ratios")
    by: OptionalNames = shared(Effects, "by")
    source: Any | None = shared(Effects, "source")
    missing_outcome: MissingOutcome | None = shared(Effects, "missing_outcome")

    @property
    def questions(self) -> Effects:
        return Effects(
            self.by,
            outcomes=self.outcomes,
            ratios=self.ratios,
            source=self.source,
            missing_outcome=self.missing_outcome,
        )


class Report(Presentation):
    """Write one self-contained HTML page, for a reader who is not a statistician."""

    path: str | os.PathLike[str] = option(_TARGET, "The .html file to write.", kw_only=False)


class Plotting(Presentation):
    """Draw one matplotlib figure. Only "forest" takes outcomes, ratios and segments."""

    kind: PlotKind = option(CHOICE, "Which plot to draw.", kw_only=False)
    out: str | os.PathLike[str] | None = option(
        _TARGET, "A .png, .svg or .pdf file to save it to.", default=None, kw_only=False
    )
