"""The record of a run: what was asked, what was read, and what came of it."""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, NotRequired

from ame_sql.data.levels import spelling
from ame_sql.data.responses import Codes, Outcome
from ame_sql.data.units import Arms
from ame_sql.db.values import Kind, Record, Sql
from ame_sql.design.design import DesignSpec, Stop, Strata
from ame_sql.errors import InputError
from ame_sql.estimation.aipw import ScoresDetails
from ame_sql.models.terms import Formula
from ame_sql.policy.rules import Decision, RuleDetails
from ame_sql.settings.options import Options, is_number
from ame_sql.settings.registry import REGISTRY, ResultKind
from ame_sql.sources.guard import Guard
from ame_sql.sources.source import SourceKind, kind_of
from ame_sql.version import __version__

FORMAT_VERSION = 2

Summaries = Mapping[str, Sequence[Record]]  # the small tables of a result, which Python holds


def _now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True, kw_only=True)
class Run:
    method: str
    settings: Record  # by the name of the option; see `describe`
    source: str  # enough to open a table, query or file again
    source_kind: SourceKind
    guard: Guard | None  # None in format 1, which did not record what was read
    notes: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)  # what the method fitted and found
    run_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    format_version: int = FORMAT_VERSION
    package_version: str = __version__
    started_at: datetime = field(default_factory=_now)
    finished_at: datetime = field(default_factory=_now)
    seconds: float = 0.0

    @property
    def kind(self) -> ResultKind:
        return REGISTRY[self.method].kind

    @property
    def title(self) -> str:
        return REGISTRY[self.method].title

    @property
    def seed(self) -> int:
        return int(self.settings["seed"])

    def repeats(self, row: Record) -> bool:
        """Has this row of `run` the same sources? They were read before its outputs existed, so
        replacing those loses no input. A frame has no name, so then every option must agree."""
        if row.get("source") != self.source or "settings" not in row:
            return False
        now, then = self.settings, json.loads(row["settings"])
        compared = now if self.source_kind == "frame" else ("holdout", "members", "events")
        return all(now.get(option) == then.get(option) for option in compared)


@dataclass(frozen=True)
class ColumnsRead:
    """How a match read its source, under the names that the user gave."""

    id: str | None  # None for the row number
    covariates: Sequence[str]
    keep: Mapping[str, str]  # each kept column's name in the table `units`
    meanings: Record | None  # by stored name, how to read a file's kept text; None in format 1
    exact: Sequence[str]
    types: Mapping[str, tuple[str, Kind]]  # each column's name as the source spells it, and kind
    categories: Sequence[str]  # the columns whose own type is a category
    arms: Codes
    holdout_cuts: Arms | None
    outcome_is_coded: bool
    is_imputed: bool
    further: Mapping[str, str] = field(default_factory=dict)  # as `keep`, the other outcomes


@dataclass(frozen=True, kw_only=True)
class MatchRun(Run):
    fingerprint: str
    n_rows: int
    n_groups: int
    usable: Arms
    matched: Arms
    holdout: Arms
    eligible: Arms  # outside the holdout, usable or not
    stop: Stop
    columns: ColumnsRead
    spec: DesignSpec
    outcome: Outcome | None
    strata: Strata | None
    score: Formula | None  # the log odds that a distance match fitted
    hidden_imbalance: Sequence[Record]  # see `Review.imbalance`
    withheld: str | None  # why there is no estimate, though units matched

    @property
    def estimand(self) -> str:
        return str(self.settings["estimand"])

    @property
    def outcome_names(self) -> list[str]:
        return [self.outcome.name, *self.columns.further] if self.outcome else []

    @property
    def n_missing(self) -> int:
        return self.n_rows - sum(self.usable)

    def refuse_frequency(self, what: str, remedy: str) -> None:
        if self.settings.get("frequency"):
            raise InputError(f"{what} needs a row for each unit, so not frequency. {remedy}")


@dataclass(frozen=True, kw_only=True)
class ScoresRun(Run):
    details: ScoresDetails


class PolicyDetails(RuleDetails):
    id: str | None  # None for the row number
    learned_from: NotRequired[str | None]  # the run_id of a match or of scores, if any


@dataclass(frozen=True, kw_only=True)
class PolicyRun(Run):
    details: PolicyDetails
    rule: Decision


class Product(NamedTuple):
    """What a run has made, before it is published."""

    run: Run
    summaries: Summaries
    selects: Mapping[str, Sql]  # the large tables


class Deferred(Summaries):
    """Summaries that are each made when first read."""

    def __init__(self, **makers: Callable[[], Sequence[Record]]) -> None:
        self._makers, self._made = makers, dict[str, Sequence[Record]]()

    def __getitem__(self, name: str) -> Sequence[Record]:
        if name not in self._made:
            self._made[name] = self._makers[name]()
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def describe(settings: Options) -> Record:
    """Every option but `db`, as JSON holds it, so that a fresh run equals a loaded one."""
    described = {o.name: _plain(o.name, getattr(settings, o.name)) for o in settings.declared()}
    described.pop("db", None)
    return dict(json.loads(json.dumps(described)))


def _plain(option: str, value: Any) -> Any:
    if value is None:
        return None
    if option in ("source", "holdout", "members", "events") and not is_number(value):
        return f"<{type(value).__name__}>" if kind_of(value) == "frame" else os.fspath(value)
    if option in ("treated_value", "control_value", "positive"):
        return spelling(value)
    if option in ("pe", "propensity_model", "outcome_model") and not isinstance(value, str):
        return getattr(value, "__qualname__", None) or repr(value)
    return (
        str(value) if value == float("inf") else value.item() if hasattr(value, "item") else value
    )
