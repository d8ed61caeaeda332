"""A match as plots and pages see it: its small tables, and aggregates of its large ones."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ame_sql.db.values import Name, Record
from ame_sql.design.balance import level_text
from ame_sql.design.design import Round, arms_of
from ame_sql.design.profiles import outcome_label
from ame_sql.inference.sensitivity import Sensitivity
from ame_sql.report.text import decimals
from ame_sql.settings.effects import Effects
from ame_sql.settings.report import Presentation
from ame_sql.sources.source import ordinals_of
from ame_sql.store.format import read_rounds
from ame_sql.store.record import MatchRun, Summaries
from ame_sql.store.tables import Finished


@dataclass(frozen=True)
class Answer:
    """The effect on one outcome, ratio or class of an outcome: overall, and in each segment."""

    name: str  # in words, without its class
    overall: Record
    segments: Sequence[Record]
    is_share: bool
    is_stored: bool  # is it the match's own estimate, which the groups' CATEs add up to?

    @property
    def label(self) -> str:
        level = self.overall["outcome_class"]
        return self.name if level is None else f"{self.name}: {level}"

    @property
    def scale(self) -> int:
        """A share is shown in percentage points."""
        return 100 if self.is_share else 1

    @property
    def p_heterogeneity(self) -> float | None:
        return next((row["p_heterogeneity"] for row in self.segments), None)

    def amount(self, value: float, sign: str = "+", row: Record | None = None) -> str:
        """A value at the precision of an effect, by default the overall one."""
        digits = max(0, decimals(row or self.overall) - 2 * self.is_share)
        return f"{self.scale * value:{sign}z,.{digits}f}".replace("-", "\N{MINUS SIGN}")


@dataclass(frozen=True)
class ReportData:
    finished: Finished[MatchRun]
    find_sensitivity: Callable[[], Sensitivity]  # with bounds close enough together to draw
    find_effects: Callable[[Effects], Sequence[Record]]
    asked: Presentation

    @property
    def run(self) -> MatchRun:
        return self.finished.run

    @property
    def summaries(self) -> Summaries:
        return self.finished.summaries

    @property
    def tables(self) -> Mapping[str, Name]:
        return self.finished.storage.names

    @cached_property
    def rounds(self) -> list[Round]:
        return read_rounds(self.summaries["iterations"])

    def label(self, name: str) -> str:
        """The words for a column or a ratio."""
        labels = self.asked.labels or {}
        for ordinal in ordinals_of(name, list(labels)):
            return list(labels.values())[ordinal]
        return re.sub(r"(?<=[^\W_])_+(?=[^\W_])", " ", name)

    def term(self, text: str) -> str:
        """The words for a covariate, or for a product such as "plan=basic x age"."""
        names = "|".join(map(re.escape, sorted(self.run.spec.book.names, key=len, reverse=True)))
        return re.sub(f"(?:^|(?<= x ))(?:{names})(?![^ =])", lambda at: self.label(at[0]), text)

    def segment(self, row: Record) -> str:
        """Each value as it is if it is a word, else with its column: "west, tier: 2"."""

        def spelled(name: str, value: Any) -> str:
            text = ("no", "yes")[value] if isinstance(value, bool) else level_text(value)
            is_plain = re.match(r"(?!(yes|no|true|false)$)[^\W\d_].", text, re.IGNORECASE)
            return text if is_plain or len(row["segment"]) == 1 else f"{self.label(name)}: {text}"

        return ", ".join(map(spelled, self.asked.by or (), row["segment"], strict=False))

    @property
    def segmented_by(self) -> str:
        return " and ".join(map(self.label, self.asked.by or ()))

    @property
    def treatment(self) -> str:
        return self._with_value("treatment", "treated_value")

    @property
    def outcome_label(self) -> str:
        return self._with_value("outcome", "positive")

    def _with_value(self, role: str, value: str) -> str:
        """A label is taken to name the value that counts, too."""
        name = self.run.outcome.name if role == "outcome" and self.run.outcome else None
        name = name or self.run.settings[role] or ""
        return outcome_label(
            self.label(name), None if self.is_labelled(name) else self.run.settings[value]
        )

    def is_labelled(self, name: str) -> bool:
        return bool(ordinals_of(name, list(self.asked.labels or ())))

    @cached_property
    def answers(self) -> list[Answer]:
        """For the run's estimand, in the order asked. With no questions it reads no table."""
        run, asked = self.run, self.asked.questions
        if run.withheld or not run.n_groups:
            return []
        overall = replace(asked, by=None)
        rows = self.summaries["effects"] if overall == Effects() else self.find_effects(overall)
        segments = self.find_effects(asked) if asked.by else []

        def key(row: Record) -> tuple[Any, ...]:
            return row["estimand"], self._outcome_of(row), row["outcome_class"]

        return [
            self._answer(row, [each for each in segments if key(each) == key(row)])
            for row in rows
            if row["estimand"] == run.estimand
        ]

    def _outcome_of(self, row: Record) -> str:
        """Results of format 1 do not name it."""
        return str(row.get("outcome") or self.run.settings["outcome"])

    def _answer(self, row: Record, segments: Sequence[Record]) -> Answer:
        name, own = self._outcome_of(row), self.run.outcome
        is_column = self.asked.source is None and name not in (self.asked.ratios or ())
        if own and is_column and ordinals_of(name, [own.name]):
            return Answer(self.outcome_label, row, segments, own.type != "continuous", True)
        is_share = any(each["risk_ratio"] is not None for each in (row, *segments))
        return Answer(self.label(name), row, segments, is_share, False)

    def described(self, row: Record) -> int:
        """How many units an effect is the average over."""
        return sum(row[("n_control", "n_treated")[arm]] for arm in arms_of(row["estimand"]))

    @cached_property
    def sensitivity(self) -> Sensitivity:
        return replace(self.find_sensitivity(), outcome=self.outcome_label)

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
        with self.finished.storage.open() as db:
            return db.records(template, tables=self.tables, **values)
