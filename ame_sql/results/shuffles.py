"""What `shuffle` returns."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from ame_sql.data.sample import Floats
from ame_sql.db.values import Record
from ame_sql.design.profiles import outcome_label
from ame_sql.errors import InputError
from ame_sql.report.plots.kinds import check_matplotlib
from ame_sql.report.repeats import CAVEAT, Runs, describe_runs
from ame_sql.results.frames import jsonable
from ame_sql.results.visuals import FilePath, check_picture, saved, write_file
from ame_sql.settings.options import choice
from ame_sql.settings.robustness import Shuffle

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

KINDS = ("histogram", "hazard_ratio", "curves")


class Shuffles:
    """The same greedy match in many orders. The spread of its runs is not a standard error."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs

    @classmethod
    def of(
        cls,
        rows: Sequence[Record],
        is_exhaustive: bool,
        times: Floats,
        curves: Sequence[Floats],
        notes: Sequence[str],
        settings: Shuffle,
    ) -> Self:
        """The first row and curve are those of the order that `nearest` would use."""
        if not any(row["n_treated"] for row in rows):
            raise InputError(
                "No units match, in any order. Widen the calipers, or use fewer exact columns."
            )
        outcome = settings.outcome and outcome_label(settings.outcome, settings.positive)
        names = settings.estimand, settings.order, outcome, settings.time
        return cls(
            Runs(rows[0], rows[1:], is_exhaustive, times, np.array(curves[1:]), notes, *names)
        )

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each order: its estimate, standard error, hazard ratio and counts."""
        import pandas as pd

        frame = pd.DataFrame(self._runs.rows)
        return frame.astype({name: float for name in frame if frame[name].dtype == object})

    @property
    def reference(self) -> Record:
        """The same figures for `order`, which are those that `nearest` gives."""
        return {name: value for name, value in self._runs.reference.items() if name != "run"}

    @property
    def is_exhaustive(self) -> bool:
        """Was every possible order run, once?"""
        return self._runs.is_exhaustive

    @property
    def curves(self) -> pd.DataFrame:
        """Each run's Kaplan-Meier curves, at the same times."""
        import pandas as pd

        self._check("curves")
        levels = {"run": range(1, len(self._runs.rows) + 1), "treated": [False, True]}
        levels["time"] = self._runs.times.tolist()
        index = pd.MultiIndex.from_product(levels.values(), names=list(levels))
        return pd.DataFrame({"survival": self._runs.curves.ravel()}, index).dropna().reset_index()

    def plot(self, kind: str = "histogram", out: FilePath | None = None) -> Figure:
        """The "histogram" of the estimates; with times, also "hazard_ratio" or "curves"."""
        kind = self._check(kind)
        check_matplotlib()
        from ame_sql.report.plots.repeats import picture

        return saved(picture(self._runs, kind)[0], out)

    def animate(self, path: FilePath, kind: str | None = None) -> Path:
        """Write a GIF of a plot, a run at a time: by default the curves, if there are any."""
        kind = self._check(kind or ("curves" if self._runs.time else "histogram"))
        file = check_picture(path, "gif", [".gif"])
        from ame_sql.report.plots.repeats import animation

        return write_file(file, animation(self._runs, kind))

    def to_dict(self) -> Record:
        """The runs and their summary, as values that JSON can hold."""
        return {
            "estimand": self._runs.estimand,
            "is_exhaustive": self.is_exhaustive,
            "caveat": CAVEAT,
            "notes": list(self._runs.notes),
            "reference": jsonable(self.reference),
            "runs": [jsonable(row) for row in self._runs.rows],
        }

    def __str__(self) -> str:
        return describe_runs(self._runs)

    __repr__ = __str__

    def _check(self, kind: str) -> str:
        kind = str(choice(*KINDS).check("kind", kind))
        if kind != "histogram" and not self._runs.time:
            raise InputError(f"{kind!r} needs time and event. This shuffle has 'histogram'.")
        return kind
