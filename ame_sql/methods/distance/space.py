"""The scored units and the rules of a pair: all that is settled before any two are paired."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ame_sql.data import limits
from ame_sql.data.codebook import Covariate
from ame_sql.data.sample import Floats, download, to_sample
from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.errors import InputError, require
from ame_sql.methods.distance.scores import Scores, score_units, unscored
from ame_sql.methods.distance.solvers.problem import Ints, Points, Problem
from ame_sql.models.features import Terms
from ame_sql.settings import Distance, Nearest
from ame_sql.sources.source import ordinals_of

_DAY = 86_400


@dataclass(frozen=True)
class Constraints:
    """What a pair must meet, in the units of the columns that hold it."""

    masks: Sequence[int]  # of the exact covariates
    calipers: Sequence[tuple[Covariate, float]]
    needed: Sequence[Covariate]  # a unit without a value for one of these stays unmatched

    @property
    def words(self) -> list[int]:
        """Those that hold an exact covariate."""
        return [word for word, mask in enumerate(self.masks) if mask]

    @classmethod
    def of(cls, units: Units, calipers: Mapping[str, float]) -> Constraints:
        book, exact = units.book, units.columns.exact
        needed, widths = book.where(lambda c: c.name in exact and c.has_gaps), []
        for name, width in calipers.items():
            if not any(
                units.encoding.texts[n] for n in units.encoding.texts if ordinals_of(name, [n])
            ):
                raise InputError(f"calipers: {name!r} has no values, so no pair can meet it.")
            for covariate in (book.covariates[at] for at in ordinals_of(name, book.names)):
                needed += [covariate] * covariate.has_nulls
                if bins := covariate.bins:
                    # A gap of exactly the width must pass, whatever its rounding.
                    slack = 1e-13 * (
                        units.counts[f"r{covariate.ordinal}_largest"] + abs(bins.origin)
                    )
                    widths.append((covariate, width * (_DAY if bins.is_time else 1) + slack))
                elif covariate.name not in exact and len(units.encoding.texts[covariate.name]) > 1:
                    raise InputError(f"calipers: {name!r} is read as categories. Put it in exact.")
        return cls(book.masks(set(book.names) - exact), widths, needed)


class Arm(NamedTuple):
    points: Points
    ordinals: NDArray[np.int64]
    scores: Floats


def fetch_arms(
    db: Database,
    units: Units,
    scores: Scores,
    constraints: Constraints,
    mahalanobis: Terms | None,
    bounds_score: bool,
) -> list[Arm]:
    """Controls, then treated. With `bounds_score`, the score is the first bounded column."""
    if mahalanobis and len(mahalanobis.features) > limits.DIMENSIONS:
        raise InputError(
            f"The covariates make {len(mahalanobis.features):,} dimensions; the limit for "
            f"Mahalanobis is {limits.DIMENSIONS}. Put categories in exact, or use the logit."
        )
    values = {"units": units, "scored": scores.units, "constraints": constraints}
    found = [
        download(db, "distance/points", arm=arm, wide=bool(mahalanobis), **values) for arm in (0, 1)
    ]
    if mahalanobis:
        # In one order, so that sums and so ties come out the same on every engine.
        orders = [np.argsort(arm["ordinal"]) for arm in found]
        found = [{k: v[o] for k, v in arm.items()} for arm, o in zip(found, orders, strict=True)]
        positions = _whitened([mahalanobis.features.matrix(to_sample(arm, units)) for arm in found])
    else:
        positions = [arm["position"][:, None] for arm in found]

    arms = []
    for arm, position, stratum in zip(
        found, positions, _strata(found, constraints.masks), strict=True
    ):
        bounded = [arm["position"]] * bounds_score + [
            arm[f"r{c.ordinal}"] for c, _ in constraints.calipers
        ]
        is_paired = arm["is_eligible"] == 1 if constraints.needed else slice(None)
        columns = np.column_stack(bounded) if bounded else np.empty((len(position), 0))
        points = Points(
            position[is_paired], columns[is_paired], stratum[is_paired], arm["draw"][is_paired]
        )
        arms.append(Arm(points, arm["ordinal"][is_paired], arm["position"][is_paired]))
    return arms


def _strata(arms: Sequence[Mapping[str, Any]], masks: Sequence[int]) -> list[NDArray[np.int64]]:
    words = [[arm[f"k{word}"] & mask for word, mask in enumerate(masks) if mask] for arm in arms]
    if len(words[0]) <= 1:
        return [
            each[0] if each else np.zeros(len(arm["ordinal"]), np.int64)
            for each, arm in zip(words, arms, strict=True)
        ]
    strata = np.unique(np.hstack(words), axis=1, return_inverse=True)[1].ravel()
    return np.split(strata, [len(arms[0]["ordinal"])])


def _whitened(arms: Sequence[Floats]) -> list[Floats]:
    """Coordinates whose Euclidean distance is Mahalanobis's, on the covariance within arms."""
    centred = [arm - arm.mean(axis=0) for arm in arms if len(arm)]
    within = sum((arm.T @ arm for arm in centred), np.zeros((arms[0].shape[1],) * 2))
    values, vectors = np.linalg.eigh(within / max(1, sum(map(len, arms)) - 2))
    varies = values > 1e-10 * values.max(initial=0)
    if not varies.any():
        return [np.zeros((len(arm), 1)) for arm in arms]
    transform = vectors[:, varies] / np.sqrt(values[varies])
    # Rounded, so that equal rows are at a distance of exactly zero.
    return [np.round(arm @ transform * 2**32) / 2**32 for arm in arms]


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
        terms = Terms.of(db, units) if is_mahalanobis else None
        scores = unscored(db, units)
        if _needs_score(settings):
            scores = score_units(db, units, terms, settings)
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
        "id": focal.ordinals,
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
