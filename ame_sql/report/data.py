"""A match as plots and pages see it: its small tables, and aggregates of its large ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ame_sql.db.values import Name, Record
from ame_sql.design.design import Round
from ame_sql.design.profiles import outcome_label
from ame_sql.inference.sensitivity import Sensitivity
from ame_sql.store.format import read_rounds
from ame_sql.store.record import MatchRun, Summaries
from ame_sql.store.tables import Finished


@dataclass(frozen=True)
class ReportData:
    finished: Finished[MatchRun]
    find_sensitivity: Callable[[], Sensitivity]  # with bounds close enough together to draw

    @property
    def run(self) -> MatchRun:
        return self.finished.run

    @property
    def summaries(self) -> Summaries:
        return self.finished.summaries

    @property
    def tables(self) -> Mapping[str, Name]:
        return self.finished.home.names

    @cached_property
    def rounds(self) -> list[Round]:
        return read_rounds(self.summaries["iterations"])

    @property
    def outcome_label(self) -> str:
        return outcome_label(self.run.settings["outcome"], self.run.settings["positive"])

    @cached_property
    def sensitivity(self) -> Sensitivity:
        return self.find_sensitivity()

    @cached_property
    def is_overlapping(self) -> bool:
        """A design that lets groups share units may not have made any do so."""
        return self.run.spec.overlapping and bool(
            self.query("inference/weights", units=self.tables["units"])[0]["is_overlapping"]
        )

    def effects(self, estimand: str | None = None) -> list[Record]:
        """The rows of an estimand, by default the run's: one for each class of the outcome."""
        wanted = estimand or self.run.estimand
        rows = (row for row in self.summaries["effects"] if row["estimand"] == wanted)
        return [row for row in rows if row["outcome"] not in self.run.columns.further]

    def query(self, template: str, **values: Any) -> list[Record]:
        with self.finished.home.open() as db:
            return db.records(template, tables=self.tables, **values)
