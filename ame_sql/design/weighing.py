"""Turns any method's groups into weights, and sums them in SQL.

A method gives *links*: a row for each unit in each of its groups, and one for a unit in none.
A matched unit is compared with the mean of the other arm of its main group, so each unit of that
arm *lends* it 1/n. Every estimand's weights are a unit's own 1 and what it lends, in some mix.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ame_sql.data.codebook import Codebook
from ame_sql.data.responses import Outcome
from ame_sql.data.sample import Floats
from ame_sql.db.database import Database
from ame_sql.db.values import Kind, Record, Sql, Table
from ame_sql.models.correction import Model

# Whose effect an estimand averages: the controls', the treated's.
TARGETS = {"ATT": (0, 1), "ATE": (1, 1), "ATC": (1, 0)}


@dataclass(frozen=True)
class Design:
    """What the analysis knows of a match, besides its links."""

    book: Codebook
    outcome: Outcome | None
    model: Model | None
    id_kind: Kind
    overlapping: bool  # can a unit be in several groups?
    estimands: Sequence[str]  # those that the groups support

    @property
    def n_columns(self) -> int:
        """Of the outcome."""
        return len(self.outcome.classes) or 1 if self.outcome else 0

    @property
    def series(self) -> range:
        """The outcome's columns, then each one's residual from the model."""
        return range(self.n_columns * (2 if self.model else 1))


class LevelSums(NamedTuple):
    """For one arm and covariate: three as [power of the raw value, code], and two by code."""

    everyone: Floats
    matched: Floats
    lent: Floats
    crossed: Floats  # matched times lent, for a binned covariate
    squared: Floats  # lent squared, likewise


class ArmSums(NamedTuple):
    totals: Record  # see analysis/totals.sql
    levels: dict[int, LevelSums]  # by place of the covariate

    @property
    def n_units(self) -> int:
        return int(self.levels[0].everyone[0].sum())

    def weighted(self, name: str, own: int, lends: int) -> float:
        return float(own * self.totals[f"{name}_matched"] + lends * self.totals[f"{name}_lent"])

    def squared(self, name: str, own: int, lends: int) -> float:
        """The sum of `name` times the squared weight."""
        crossed = 2 * own * lends * self.totals[f"{name}_crossed"]
        return float(
            own * self.totals[f"{name}_matched"] + crossed + lends * self.totals[f"{name}_squared"]
        )


@dataclass(frozen=True)
class Weighing:
    groups: Table
    links: Table
    units: Table  # a row for each unit: the links, unless groups overlap
    parts: dict[int, dict[int, ArmSums]]  # by subgroup, then arm


def weigh(
    db: Database, links: Sql, design: Design, key: Sequence[int], carried: Sequence[str] = ()
) -> Weighing:
    """`key` numbers the links' columns g0, g1, ... that identify a group. `carried` names any
    others that the caller wants back."""
    expected = design.model.expected(design.book) if design.model else []
    series = db.create("analysis/series", links=links, design=design, expected=expected)
    given: Record = {"links": series, "design": design, "key": key}
    groups = db.create("analysis/groups", **given)
    carried = list(dict.fromkeys([*carried, *["unit_id", "y"] * design.overlapping]))
    units = weighted = db.create("analysis/weights", groups=groups, carried=carried, **given)
    db.discard(series)
    if design.overlapping:
        units = db.create("analysis/pooled", links=weighted, design=design)

    parts = _level_sums(db, units, design)
    for row in db.records("analysis/totals", units=units, groups=groups, design=design):
        parts[row["part"]][row["treated"]].totals.update(row)
    return Weighing(groups, weighted, units, parts)


def _level_sums(db: Database, units: Table, design: Design) -> dict[int, dict[int, ArmSums]]:
    """Each arm with its sums by level, and totals of zero."""
    chunks = design.book.chunks
    found = db.arrays(
        "analysis/level_sums", units=units, chunks=chunks, overlapping=design.overlapping
    )
    order = np.lexsort([found["value"], found["chunk"], found["treated"], found["part"]])
    cells = np.column_stack([found["part"], found["treated"], found["chunk"]])[order]
    starts = np.flatnonzero(np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)])
    names = [f"{name}{power}" for name in LevelSums._fields[:3] for power in range(3)]
    columns = np.array([found[name] for name in (*names, *LevelSums._fields[3:])])
    parts: dict[int, dict[int, ArmSums]] = defaultdict(dict)
    for (part, treated, place), rows in zip(
        cells[starts].tolist(), np.split(order, starts[1:]), strict=True
    ):
        chunk, arm = chunks[place], parts[part].setdefault(treated, ArmSums(defaultdict(int), {}))
        for covariate in chunk.covariates:
            codes = covariate.codes_in(found["value"][rows], chunk.shift)
            size = len(covariate.labels) + 1
            sums = np.array([np.bincount(codes, column, size) for column in columns[:, rows]])
            arm.levels[covariate.place] = LevelSums(*np.split(sums[:9], 3), *sums[9:])
    return dict(parts)


# Whom each estimand describes.


def arms_of(estimand: str) -> list[int]:
    """The arms whose units it averages over, the treated first."""
    return [arm for arm in (1, 0) if TARGETS[estimand][arm]]
