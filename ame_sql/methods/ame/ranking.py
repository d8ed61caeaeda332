"""Ranks covariate sets by predictive error (PE), on a scale free of the outcome's units."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ame_sql.data.codebook import Codebook
from ame_sql.data.sample import Floats, Sample
from ame_sql.data.units import Units
from ame_sql.errors import InputError, listing, suggestion
from ame_sql.methods.ame.blocks import Dropped
from ame_sql.models.impute import impute_sample
from ame_sql.models.least_squares import LeastSquares
from ame_sql.settings import Flame
from ame_sql.sources.source import ordinals_of
from ame_sql.threads import in_threads

TIE = 1e-9  # sets this close, in units of the scale, are equal
_LEAST_SCALE = 0.1  # of an outcome's PE, so that one of pure noise cannot drown the others
_WIDE = 150  # levels in all; with more, the arms' linear algebra repays a thread each


class Predictor(Protocol):
    """One arm's error, with covariates named by their place in the codebook."""

    def error(self, kept: Sequence[int]) -> float: ...

    def errors_without(self, kept: Sequence[int], each: Sequence[int]) -> Floats: ...


@dataclass(frozen=True)
class _Weights:
    """In place of an error: the share of the total weight that is left out."""

    shares: Sequence[float]

    def error(self, kept: Sequence[int]) -> float:
        return math.fsum(
            self.shares[ordinal] for ordinal in set(range(len(self.shares))) - set(kept)
        )

    def errors_without(self, kept: Sequence[int], each: Sequence[int]) -> Floats:
        error = self.error(kept)
        return np.array([error + self.shares[ordinal] for ordinal in each])


@dataclass(frozen=True)
class _Scaled:
    """The error on one outcome of several."""

    predictor: Predictor
    weight: float

    def error(self, kept: Sequence[int]) -> float:
        return self.weight * self.predictor.error(kept)

    def errors_without(self, kept: Sequence[int], each: Sequence[int]) -> Floats:
        return self.weight * self.predictor.errors_without(kept, each)


class Ranking:
    def __init__(self, units: Units, holdout: Sample | None, settings: Flame) -> None:
        self._ordinals = {covariate.name: covariate.ordinal for covariate in units.book}
        self._floor, self._copies, self.is_flat = 0.0, 1, False
        self._predictors: Sequence[Predictor]
        is_wide = sum(len(covariate.labels) for covariate in units.book) > _WIDE
        self._threads = settings.threads if is_wide and _is_linear(settings) else 1
        if settings.weights is not None or holdout is None:
            self._predictors = [_Weights(_shares(units, settings.weights or {}))]
            self.full, self.scale, self.limit = 0.0, 1.0, settings.epsilon
            return

        copies = _completed(holdout, units.book, settings)
        self._copies = len(copies)
        arms = [arm.by_outcome(units.further) for copy in copies for arm in copy.arms()]
        outcomes = list(zip(*arms, strict=True))
        varying = [own for own in outcomes if any(np.ptp(arm.y) for arm in own)]
        self.is_flat = not varying
        fits = [
            self._each(lambda arm: _predictor(arm, units.book, settings), own)
            for own in varying or outcomes[:1]
        ]
        self._predictors = fits[0] if len(fits) == 1 else self._averaged(fits)
        none = self._error([])
        self._floor = 1e-9 * none
        self.full = self._error(list(self._ordinals.values()))
        if settings.pe_scale is None:
            self.scale = max(min(self.full, none - self.full), self.full / 1000)
            self.scale = self.scale if len(fits) == 1 else 1.0
            self.limit = self.full + settings.epsilon * self.scale
        else:
            self.scale, self.limit = settings.pe_scale, (1 + settings.epsilon) * self.full

    def allows(self, pe: float) -> bool:
        return pe <= self.limit + TIE * min(self.scale, self.limit)

    def without_each(self, dropped: Dropped, names: Sequence[str]) -> list[float]:
        """The PE of leaving out `dropped` and one more, for each of `names`."""
        if not names:
            return []
        kept = [ordinal for name, ordinal in self._ordinals.items() if name not in dropped]
        each = [self._ordinals[name] for name in names]
        total = np.sum(self._each(lambda p: p.errors_without(kept, each), self._predictors), axis=0)
        return [max(float(pe), self._floor) for pe in total / self._copies]

    def _averaged(self, outcomes: Sequence[Sequence[Predictor]]) -> list[Predictor]:
        """Predictors whose errors sum to the mean of the outcomes' PEs, each on its own scale."""
        scaled: list[Predictor] = []
        for own in outcomes:
            none, full = (
                sum(p.error(kept) for p in own) / self._copies
                for kept in ([], list(self._ordinals.values()))
            )
            scale = max(min(full, none - full), _LEAST_SCALE * full, 1e-9 * none)
            scaled += [_Scaled(predictor, 1 / scale / len(outcomes)) for predictor in own]
        return scaled

    def _error(self, kept: Sequence[int]) -> float:
        total = sum(self._each(lambda p: p.error(kept), self._predictors))
        return max(total / self._copies, self._floor)

    def _each[A, B](self, work: Callable[[A], B], arms: Sequence[A]) -> list[B]:
        return list(in_threads(work, arms, self._threads))


def _is_linear(settings: Flame) -> bool:
    return settings.weights is None and settings.pe in ("ridge", "linear")


def _predictor(arm: Sample, book: Codebook, settings: Flame) -> Predictor:
    if _is_linear(settings):
        return LeastSquares(arm, ridge=settings.pe == "ridge")
    from ame_sql.models.learners import Learner

    return Learner(arm, book.names, settings)


def _completed(holdout: Sample, book: Codebook, settings: Flame) -> Sequence[Sample]:
    if settings.missing_holdout == "impute":
        return impute_sample(holdout, book, settings.imputations, settings.seed)
    if settings.missing_holdout == "drop":
        holdout = holdout[~holdout.gaps(book).any(axis=0)]
        if not all(holdout.sizes):
            raise InputError(
                "An arm of the holdout has no complete row. Set missing_holdout to 'level'."
            )
    return [holdout]


def _shares(units: Units, weights: Mapping[str, float]) -> list[float]:
    names = [column.name for column in units.columns.covariates]
    by_name = {}
    for name, weight in weights.items():
        if ordinals := ordinals_of(name, names):
            by_name[names[ordinals[0]]] = weight
        elif not ordinals_of(name, list(units.columns.listed)):  # as a cluster that has left is
            raise InputError(f"weights: {name!r} is not a covariate. {suggestion(name, names)}")
    if lacking := [
        n for n in units.book.names if n not in by_name and n not in units.columns.exact
    ]:
        raise InputError(f"weights has no number for {listing(lacking)}. Give each covariate one.")
    kept = [by_name.get(name, 0.0) for name in units.book.names]
    if not (total := math.fsum(kept)):
        raise InputError("weights are all zero. Give at least one covariate a positive weight.")
    return [weight / total for weight in kept]
