"""A match as plots and pages see it: its small tables, and aggregates of its large ones."""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record, Small
from ame_sql.design.profiles import outcome_label
from ame_sql.design.weighing import Design
from ame_sql.inference.sensitivity import Sensitivity


@dataclass(frozen=True)
class Subject:
    small: Small
    design: Design
    tables: Mapping[str, Name]
    open: Callable[[], AbstractContextManager[Database]]
    find_sensitivity: Callable[[], Sensitivity]  # with bounds close enough together to draw

    @property
    def run(self) -> Record:
        return self.small["run"][0]

    @cached_property
    def settings(self) -> Record:
        return dict(json.loads(self.run["settings"]))

    @property
    def outcome_label(self) -> str:
        return outcome_label(self.settings["outcome"], self.settings["positive"])

    @cached_property
    def sensitivity(self) -> Sensitivity:
        return self.find_sensitivity()

    @cached_property
    def is_overlapping(self) -> bool:
        """A design that lets groups share units may not have made any do so."""
        return self.design.overlapping and bool(
            self.query("inference/weights", units=self.tables["units"])[0]["is_overlapping"]
        )

    def effects(self, estimand: str | None = None) -> list[Record]:
        """The rows of an estimand, by default the run's: one for each class of the outcome."""
        wanted = estimand or self.settings["estimand"]
        return [row for row in self.small["effects"] if row["estimand"] == wanted]

    def query(self, template: str, **values: Any) -> list[Record]:
        with self.open() as db:
            return db.records(template, tables=self.tables, **values)
