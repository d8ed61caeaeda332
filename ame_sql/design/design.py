"""A design: who is compared with whom, and with what weight. It does not depend on any outcome.

A matched unit is compared with the mean of the other arm of its main group, so it gives each of the
n units there a *comparison weight* of 1/n. Under every estimand, a unit's weight is
a * matched + b * comparison_weight, for the a and b that `TARGETS` gives its arm.
With survey weights, `matched` is the unit's own, and that is shared out in proportion to theirs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ame_sql.data.codebook import Codebook
from ame_sql.data.units import Arms, Units
from ame_sql.db.database import Database
from ame_sql.db.values import Kind, Record, Sql, Table
from ame_sql.models.terms import Formula

# Whose effects an estimand averages: (the controls', the treated's).
TARGETS = {"ATT": (0, 1), "ATE": (1, 1), "ATC": (1, 0)}


def arms_of(estimand: str) -> list[int]:
    """The arms whose units it averages over, the treated first."""
    return [arm for arm in (1, 0) if TARGETS[estimand][arm]]


@dataclass(frozen=True)
class DesignSpec:
    """What is true of a design besides its rows."""

    book: Codebook
    id_kind: Kind
    inexact: frozenset[str]  # the covariates on which the units of some group differ
    overlapping: bool  # can a row be in several groups?
    estimands: Sequence[str]  # those that the groups support
    cluster: str | None = None  # the column whose levels are independent; rows have `cluster_id`
    is_weighted: bool = False  # if so, rows have `sample_weight`
    further: Sequence[str] = ()  # the columns of any outcomes besides `y`

    @classmethod
    def of(
        cls,
        units: Units,
        dropped: frozenset[str],
        *,
        overlapping: bool,
        estimands: Sequence[str] = tuple(TARGETS),
    ) -> DesignSpec:
        """`dropped` are the covariates that some group need not agree on."""
        assert units.columns.id
        inexact = dropped | {covariate.name for covariate in units.book.binned}
        cluster = units.columns.cluster.name if units.columns.cluster else None
        further = [outcome.column for outcome in units.further]
        kind, is_weighted = units.columns.id.kind, units.columns.sample_weight is not None
        return cls(units.book, kind, inexact, overlapping, estimands, cluster, is_weighted, further)


@dataclass(frozen=True)
class Design:
    """`members` has each row once for each of its groups, or once with none. `rows` has each once:
    unless groups overlap, the two are one table. A row is known by `row_id`, and the unit that it
    describes by `unit_id`. Both have `comparison_weight`, `subgroup` and the packed covariates."""

    db: Database
    spec: DesignSpec
    rows: Table
    members: Table
    groups: Table
    outcomes: Sequence[str] = ("y",)  # the columns that outcomes ride along in

    def discard(self) -> None:
        for table in {self.rows, self.members, self.groups}:
            self.db.discard(table)


def make_design(
    db: Database,
    spec: DesignSpec,
    memberships: Sql,
    key: Sequence[int],
    carried: Sequence[str] = (),
    *,
    is_numbered: bool = False,
) -> Design:
    """`memberships` has the columns of the macro `passed_on`, `iteration`, `is_main`, and a group's
    key as g<n> for each n of `key`: first the words of the values that it shares, then any other
    number that tells it apart. `carried` names other columns for `members` to keep.
    If `is_numbered`, the last of the key is the `group_id`."""
    table = db.create("design/memberships", select=memberships)
    values: Record = {"memberships": table, "spec": spec, "key": key}
    groups = db.create("design/groups", is_numbered=is_numbered, **values)
    outcomes = ["y", *spec.further]
    members = db.create("design/members", groups=groups, carried=[*outcomes, *carried], **values)
    db.discard(table)
    rows = members
    if spec.overlapping:
        rows = db.create("design/rows", members=members, spec=spec, outcomes=outcomes)
    return Design(db, spec, rows, members, groups, outcomes)


class Strata(NamedTuple):
    """Intervals of a propensity score, on which the units of every group agree."""

    score: Formula  # the log odds
    cuts: Sequence[float]
    covariates: Sequence[str]  # those that the score is fitted on


class Stop(NamedTuple):
    reason: str
    detail: str


class Round(NamedTuple):
    dropped: frozenset[str]  # the covariates that its groups need not agree on
    pe: float | None = None
    bf: float | None = None
    matched: Arms | None = None  # None for single-round methods; use the run's totals


@dataclass(frozen=True)
class Matching:
    """What a method gives: its design, and how it came to it."""

    design: Design
    units: Units  # with any holdout set aside, and any gaps imputed
    rounds: Sequence[Round]
    stop: Stop
    key: Sequence[int]  # as in `make_design`
    has_distance: bool = False  # do the members have `score`, `distance` and `is_trimmed`?
    labels: Sql | None = None  # for each last number of the key, a further shared `value` as JSON
    notes: Sequence[str] = ()
    details: Record = field(default_factory=dict)
    strata: Strata | None = None
    score: Formula | None = None  # the log odds that a distance was measured on


def stored_columns(units: Units) -> list[str]:
    """The memberships' columns that only the stored tables need."""
    return ["iteration", *(f"kept{at}" for at in range(len(units.columns.keep)))]
