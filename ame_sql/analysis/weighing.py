"""Turns any method's groups into weights, and sums them in SQL.

A method gives *links*: a row for each unit in each of its groups, and one for a unit in none.
A matched unit is compared with the mean of the other arm of its main group, so each unit of that
arm *lends* it 1/n. Every estimand's weights are a unit's own 1 and what it lends, in some mix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ame_sql.analysis.model import Model
from ame_sql.data.codebook import Chunk, Codebook
from ame_sql.data.responses import Outcome
from ame_sql.data.sample import Floats
from ame_sql.db.database import Database
from ame_sql.db.values import Kind, Record, Sql, Table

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
    """For one arm and covariate, each [power of the raw value, code]."""

    everyone: Floats
    matched: Floats
    lent: Floats


class ArmSums(NamedTuple):
    totals: Record  # see analysis/totals.sql
    levels: dict[int, LevelSums]  # by place of the covariate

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
    parts: dict[int, dict[int, ArmSums]]  # by subgroup, then arm


def weigh(db: Database, links: Sql, design: Design, key: Sequence[int]) -> Weighing:
    """`key` numbers the links' columns g0, g1, ... that identify a group."""
    expected = design.model.expected(design.book) if design.model else []
    scored = db.create("analysis/series", links=links, design=design, expected=expected)
    groups = db.create("analysis/groups", links=scored, design=design, key=key)
    weighted = db.create("analysis/weights", links=scored, groups=groups, design=design, key=key)
    db.discard(scored)

    parts: dict[int, dict[int, ArmSums]] = {}
    for row in db.records("analysis/totals", links=weighted, design=design):
        parts.setdefault(row["part"], {})[row["treated"]] = ArmSums(row, {})
    _add_level_sums(db, weighted, design.book.chunks, parts)
    return Weighing(groups, weighted, parts)


def _add_level_sums(
    db: Database, links: Table, chunks: Sequence[Chunk], parts: dict[int, dict[int, ArmSums]]
) -> None:
    found = db.arrays("analysis/level_sums", links=links, chunks=chunks)
    order = np.lexsort([found["value"], found["chunk"], found["treated"], found["part"]])
    cells = np.column_stack([found["part"], found["treated"], found["chunk"]])[order]
    starts = np.flatnonzero(np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)])
    for (part, treated, place), rows in zip(
        cells[starts].tolist(), np.split(order, starts[1:]), strict=True
    ):
        chunk = chunks[place]
        for covariate in chunk.covariates:
            codes, size = (
                covariate.codes_in(found["value"][rows], chunk.shift),
                len(covariate.labels) + 1,
            )
            sums = [
                np.array(
                    [np.bincount(codes, found[f"{name}{power}"][rows], size) for power in range(3)]
                )
                for name in LevelSums._fields
            ]
            parts[part][treated].levels[covariate.place] = LevelSums(*sums)
