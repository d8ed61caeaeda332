"""The scored units and the rules of a pair: all that is settled before any two are paired."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.distance.points import Arm, Constraints, fetch_arms
from ame_sql.distance.scores import Scores, score_units, unscored
from ame_sql.distance.solvers.problem import Floats, Ints, Problem
from ame_sql.distance.terms import Terms
from ame_sql.errors import require
from ame_sql.settings import Distance, Nearest


@dataclass(frozen=True)
class Space:
    units: Units
    constraints: Constraints
    scores: Scores
    mahalanobis: Terms | None
    width: float  # of the caliper on the score
    reach: float  # the greatest distance of a pair

    @classmethod
    def of(cls, db: Database, units: Units, constraints: Constraints, settings: Distance) -> Self:
        is_mahalanobis = settings.distance == "mahalanobis"
        terms = Terms.of(db, units) if is_mahalanobis or not settings.score else None
        scores = unscored(db, units)
        if _needs_score(settings):
            scores = score_units(db, units, None if settings.score else terms, settings)
        width = math.inf if settings.caliper in (None, math.inf) else settings.caliper * scores.sd
        reach = math.inf if settings.max_distance is None else settings.max_distance
        if is_mahalanobis:
            return cls(units, constraints, scores, terms, width, reach)
        return cls(units, constraints, scores, None, width, min(width, reach))

    def arms(self, db: Database) -> list[Arm]:
        """Controls, then treated."""
        values = self.units, self.scores, self.constraints, self.mahalanobis, self._bounds_score
        return fetch_arms(db, *values)

    def problem(self, arms: Sequence[Arm], focal: int) -> Problem:
        widths = [self.width] * self._bounds_score + [w for _, w in self.constraints.calipers]
        points = arms[focal].points, arms[1 - focal].points
        return Problem(*points, np.array(widths, dtype=float), self.reach)

    @property
    def _bounds_score(self) -> bool:
        return bool(self.mahalanobis) and self.width < math.inf


def check_numba(method: str) -> None:
    require("distance", method, "numba")


def priority_of(focal: Arm, arm: int, order: str) -> Floats | Ints | None:
    """Who chooses first; None where the closest pair does."""
    # With the arms swapped, the largest score is the most control-like.
    hardest = focal.scores * (-1 if arm else 1)
    return {
        "largest": hardest,
        "smallest": -hardest,
        "id": focal.places,
        "random": focal.points.draw,
    }.get(order)


def _needs_score(settings: Distance) -> bool:
    orders_by_score = (
        isinstance(settings, Nearest)
        and not settings.replace
        and settings.order in ("largest", "smallest")
    )
    is_given = settings.score or settings.propensity_model is not None
    is_used = settings.caliper is not None or settings.trim or orders_by_score
    return bool(settings.distance != "mahalanobis" or is_given or is_used)
