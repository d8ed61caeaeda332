"""The object that `event_study` returns."""

from pathlib import Path
from typing import TYPE_CHECKING

from ame_sql.errors import InputError, listing
from ame_sql.report.panel import StudyPlot, draw, report_html, summarize
from ame_sql.results.base import BaseResult, FilePath, by_subgroup, check_report, saved, typed
from ame_sql.settings.options import as_list
from ame_sql.sources.source import ordinals_of
from ame_sql.store import export
from ame_sql.store.record import Run

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Study(BaseResult[Run]):
    """A study over time. `by` names one of the columns that it was run with as `by`."""

    def effects(self, by: str | None = None) -> pd.DataFrame:
        """Each outcome's effect per adopter and period, from adoption on, with lift and total."""
        return self._estimates("effects", by)

    def by_period(self, by: str | None = None) -> pd.DataFrame:
        """The effect in each period since adoption, with simultaneous bands and who is in it."""
        return self._estimates("by_period", by)

    def by_cohort(self, by: str | None = None) -> pd.DataFrame:
        """The effect on each cohort in each period."""
        return self._dated(self._estimates("by_cohort", by), "cohort", "period")

    def balance(self) -> pd.DataFrame:
        """Standardized differences in the covariates and lags, before and after matching."""
        return self._summary("balance")

    def members(self) -> pd.DataFrame:
        """Each cohort's groups: their adopters, and their controls with the weight of each."""
        return self._dated(self._frame("members"), "cohort")

    def plot(
        self,
        kind: StudyPlot = "event_study",
        out: FilePath | None = None,
        outcome: str | None = None,
    ) -> Figure:
        """Draw "event_study", "curves" or "balance", and save it if `out` names a file."""
        return saved(draw(self._finished, kind, outcome), out, "out", self._guard)

    def report(self, path: FilePath) -> Path:
        """Write one self-contained HTML page, for a reader who is not a statistician."""
        file = check_report(path, self._guard)
        return export.write_file(file, report_html(self._finished).encode())

    def __str__(self) -> str:
        return summarize(self._finished)

    def _estimates(self, table: str, by: str | None) -> pd.DataFrame:
        shown = self._layout.shown(table)
        columns = {name: of for name, of in shown.items() if not name.startswith("segment")}
        rows = self._rows(table)
        if by is None:
            return typed(columns, (row for row in rows if row["segment_column"] is None))
        name, *others = map(str, as_list(by))
        if others or not ordinals_of(name, known := self._run.settings["by"]):
            has = f"one of {listing(known)}" if known else "a column that the study was run with"
            raise InputError(f"by must be {has}. Pass any other to event_study as by.")
        own = (row for row in rows if ordinals_of(name, [row["segment_column"] or ""]))
        return by_subgroup(name, columns, (row | {"subgroup": row["segment"]} for row in own))

    def _dated(self, frame: pd.DataFrame, *names: str) -> pd.DataFrame:
        """Periods are stored as text, since they may be numbers or dates."""
        kind = "datetime64[s]" if self._run.details["has_dates"] else "int64"
        return frame.astype(dict.fromkeys(names, kind))
