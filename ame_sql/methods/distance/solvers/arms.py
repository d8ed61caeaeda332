"""The arms in an order set by their values alone, so that no solver sees the row order."""

from typing import NamedTuple

import numpy as np

from ame_sql.compiled import kernel
from ame_sql.methods.distance.solvers.problem import (
    Flags,
    Floats,
    Ints,
    Pairs,
    Points,
    Problem,
    changes,
    order_by,
)

NOBODY = -1

Edges = tuple[Ints, Ints]  # units of one arm, and the unit of the other that each is paired with


class Arm(NamedTuple):
    """Units by stratum, then by score if on a line, then by draw. A unit is its index here."""

    row: Ints
    position: Floats
    bounded: Floats
    stratum: Ints  # numbered from 0, alike in both arms
    starts: Ints  # each stratum's first unit, and then the number of units
    draw_of_row: Ints

    @property
    def units(self) -> Ints:
        return np.arange(len(self.row), dtype=np.int32)

    def take(self, units: Ints | Flags) -> Arm:
        """Some of the units, still by stratum."""
        if units.dtype == bool and units.all():
            return self
        stratum = self.stratum[units]
        return self._replace(
            row=self.row[units],
            position=self.position[units],
            bounded=self.bounded[units],
            stratum=stratum,
            starts=np.searchsorted(stratum, np.arange(len(self.starts), dtype=np.int32)),
        )


class Rules(NamedTuple):
    """What makes a pair eligible."""

    widths: Floats
    max_distance: float
    on_line: bool


def arrange(problem: Problem) -> tuple[Arm, Arm, Rules]:
    arms = problem.focal, problem.others
    labels = np.union1d(_labels(problem.focal), _labels(problem.others))
    focal, others = (_sorted(points, labels, problem.on_line) for points in arms)
    widths = np.array(problem.widths, dtype=float)
    return focal, others, Rules(widths, float(problem.max_distance), problem.on_line)


def distinct_points(arm: Arm) -> tuple[Ints, Ints]:
    """The first unit at each point, ascending, and each unit's point. The units at a point agree
    in stratum, position and bounded values, so nothing tells them apart."""
    values = np.column_stack([arm.stratum, arm.position, arm.bounded]) + 0.0  # no negative zero
    as_bytes = np.ascontiguousarray(values).view(f"V{8 * values.shape[1]}").ravel()
    _, first, point = np.unique(as_bytes, return_index=True, return_inverse=True)
    return np.unique(first[point], return_inverse=True)


def linked(partner: Ints) -> Edges:
    units = np.flatnonzero(partner != NOBODY).astype(np.int32)
    return units, partner[units]


def as_pairs(focal: Arm, others: Arm, edges: Edges) -> Pairs:
    return Pairs(focal.row[edges[0]], others.row[edges[1]], distances(focal, others, edges))


def joined(parts: list[Pairs]) -> Pairs:
    return Pairs(*(np.concatenate(column) for column in zip(*parts, strict=True)))


@kernel
def distances(one: Arm, other: Arm, edges: Edges) -> Floats:
    """Summed in the tree's order, so that what it found eligible is so to the last bit."""
    found = np.empty(len(edges[0]))
    for edge in range(len(found)):
        square = 0.0
        for axis in range(one.position.shape[1]):
            gap = one.position[edges[0][edge], axis] - other.position[edges[1][edge], axis]
            square += gap * gap
        found[edge] = np.sqrt(square)
    return found


def _sorted(points: Points, labels: Ints, on_line: bool) -> Arm:
    row = order_by(points.stratum, points.position[:, 0] if on_line else None, points.draw)
    starts = np.append(np.searchsorted(points.stratum[row], labels), len(row))
    return Arm(
        row,
        np.asarray(points.position, dtype=float).take(row, axis=0),
        np.asarray(points.bounded, dtype=float).take(row, axis=0),
        np.arange(len(labels), dtype=np.int32).repeat(np.diff(starts)),
        starts,
        np.require(points.draw, np.int64, ["C", "W"]),  # another kind would be compiled anew
    )


def _labels(points: Points) -> Ints:
    stratum = np.sort(points.stratum)
    return stratum[changes(stratum)]
