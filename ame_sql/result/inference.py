"""The analyses of a result. Their keywords are declared in settings/inference.py."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ame_sql.analysis import time_to_event
from ame_sql.analysis.sensitivity import Sensitivity, sensitivity
from ame_sql.analysis.sets import Sets
from ame_sql.analysis.weighing import Design
from ame_sql.db.database import Database
from ame_sql.db.values import Record
from ame_sql.result.home import Home
from ame_sql.result.variables import Finder
from ame_sql.settings import inference as declared


class Inference:
    """The part of `Result` that goes from a match to a conclusion."""

    _home: Home
    _small: dict[str, list[Record]]
    _run: Record
    _source: Any

    if TYPE_CHECKING:

        @property
        def _design(self) -> Design: ...

    def sensitivity(
        self, gamma: float | Sequence[float] | None = None, **options: Any
    ) -> Sensitivity:
        """Rosenbaum's bounds on the p-value, and the hidden bias at which the finding is lost.

        Options: alpha, alternative, method, zeros.
        """
        asked = declared.Bounding.of({"gamma": gamma} | options)
        with self._sets() as sets:
            return sensitivity(sets, asked)

    def survival(
        self, time: str | None = None, event: str | None = None, **options: Any
    ) -> time_to_event.Survival:
        """Kaplan-Meier curves, marginal and stratified Cox models, and log-rank tests.

        Options: times, ties, interval.
        """
        asked = declared.TimeToEvent.of({"time": time, "event": event} | options)
        with self._sets() as sets:
            variables = self._finder(sets.db).variables([asked.time, asked.event], "time or event")
            return time_to_event.analyse(sets, variables, asked)

    def _setting(self, name: str) -> Any:
        return json.loads(self._run["settings"])[name]

    def _finder(self, db: Database) -> Finder:
        return Finder(db, self._home.tables, self._run, self._design, self._source)

    @contextmanager
    def _sets(self) -> Iterator[Sets]:
        estimand = self._setting("estimand")
        effect = next((row for row in self._small["effects"] if row["estimand"] == estimand), {})
        with self._home.open() as db:
            units = self._home.tables["units"]
            yield Sets(db, units, self._run, self._design.outcome, estimand, effect)
