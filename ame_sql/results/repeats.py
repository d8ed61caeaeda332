"""The objects that `shuffle` and `compare` return."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from ame_sql.db.values import Record
from ame_sql.errors import InputError
from ame_sql.report.plots.kinds import check_matplotlib
from ame_sql.report.summary import CAVEAT, describe_designs, describe_runs
from ame_sql.results.base import FilePath, check_picture, jsonable, saved
from ame_sql.runner.comparing import FIGURES
from ame_sql.runner.shuffling import Runs
from ame_sql.settings.options import choice
from ame_sql.store.export import write_file

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

ShufflePlot = Literal["histogram", "hazard_ratio", "curves"]


class Shuffles:
    """The same greedy match in many orders. The spread of its runs is not a standard error."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs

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

    def plot(self, kind: ShufflePlot = "histogram", out: FilePath | None = None) -> Figure:
        """The "histogram" of the estimates; with times, also "hazard_ratio" or "curves"."""
        kind = self._check(kind)
        check_matplotlib()
        from ame_sql.report.plots.repeats import picture

        return saved(picture(self._runs, kind)[0], out)

    def animate(self, path: FilePath, kind: ShufflePlot | None = None) -> Path:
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

    def _check(self, kind: ShufflePlot) -> ShufflePlot:
        checked: ShufflePlot = choice(*get_args(ShufflePlot)).check("kind", kind)
        if checked != "histogram" and not self._runs.time:
            raise InputError(f"{kind!r} needs time and event. This shuffle has 'histogram'.")
        return checked


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each design's estimate, with its balance and the share that it matched."""

    _rows: Sequence[Record]
    _outcome: str

    @property
    def table(self) -> pd.DataFrame:
        """A row for each design, and for each class where the outcome has classes."""
        import pandas as pd

        return pd.DataFrame(self._rows).astype(dict.fromkeys([*FIGURES, "max_smd"], float))

    def effects(self) -> pd.DataFrame:
        """The same as `table`."""
        return self.table

    def plot(self, out: FilePath | None = None) -> Figure:
        """The forest plot, also saved to `out` if that names a file."""
        check_matplotlib()
        from ame_sql.report.plots.repeats import forest

        return saved(forest(self._rows, self._outcome), out)

    def to_dict(self) -> Record:
        """The table, as values that JSON can hold."""
        return {"effects": [jsonable(row) for row in self._rows]}

    def __str__(self) -> str:
        return describe_designs(self._rows, self._outcome)

    __repr__ = __str__
