"""Logistic regression on the whole table, from SQL aggregates.

A fit on a bounded sample gives a starting point and the curvature. Each further step needs only
the whole table's gradient, which is one scan with a sum for each term.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ame_sql.data.sample import Floats
from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.db.values import Record
from ame_sql.errors import InputError
from ame_sql.models.features import Features, Score, Terms

_PENALTY = 1 / 2.5**2  # under separation: a normal prior, of SD 2.5, on each standardised term
_TOLERANCE = 1e-6  # of the last step; what then remains is about a hundredth of that
_GRID = 2.0**-32  # coefficients are rounded to this, so that every engine gives the same scores
_MOST_SCANS = 200
_RARE = 50  # a level with fewer rows in the sample takes its curvature from the whole table


class Fit(NamedTuple):
    score: Score  # the logit
    coefficients: list[Record]  # in the covariates' own units
    aliased: list[str]  # terms left out, as other terms determine them
    is_penalised: bool


def fit_logistic(db: Database, units: Units, terms: Terms) -> Fit:
    sample = terms.sample
    x = np.c_[np.ones(len(sample)), terms.features.matrix(sample)]
    is_whole = sample.sizes == units.usable
    kept = _independent(x, is_whole)
    features = Features(
        [f for f, keep in zip(terms.features.columns, kept[1:], strict=True) if keep]
    )
    x, table = x[:, kept], _Table(db, units, features)
    stands_for = (np.array(units.usable) / sample.sizes)[sample.treated.astype(int)]

    prior = np.r_[0, np.full(len(features), _PENALTY)]
    is_dummy = np.array([False, *(not feature.spread for feature in features.columns)])
    is_separated = table.has_one_armed_level()
    while True:
        penalty = prior * is_separated
        # A level may lack an arm in the sample alone.
        start = _newton(
            x, sample.treated, stands_for, prior * (is_separated | (is_dummy & (not is_whole)))
        )
        is_rare = is_dummy & (np.abs(x).sum(axis=0) < _RARE) & (not is_whole)
        if found := start and table.maximise(*start, penalty, is_rare):
            break
        if is_separated:
            raise InputError("The propensity model did not converge. Give your own score.")
        is_separated = True

    beta = np.round(found[0] / _GRID) * _GRID
    names = [name for name, keep in zip(terms.names, kept[1:], strict=True) if keep]
    return Fit(
        features.score(units.book, beta[0], beta[1:]),
        _coefficients(units, features, names, beta, found[1]),
        [name for name in terms.names if name not in names],
        is_separated,
    )


def _independent(x: Floats, is_whole: bool) -> Floats:
    """Which columns the ones before them do not determine. A sample cannot tell for a rare one."""
    gram = x.T @ x
    sizes, kept = np.diag(gram).copy(), np.ones(len(gram), dtype=bool)
    for at in range(len(gram)):
        if gram[at, at] > 1e-10 * sizes[at]:
            gram[at:, at:] -= np.outer(gram[at:, at], gram[at, at:]) / gram[at, at]
        else:
            kept[at] = not is_whole and sizes[at] < _RARE
    return kept


def _newton(x: Floats, y: Floats, weights: Floats, penalty: Floats) -> tuple[Floats, Floats] | None:
    """The sample's coefficients and information, or None where they run off to infinity."""

    def objective(beta: Floats) -> float:
        eta = x @ beta
        return float(weights @ (y * eta - np.logaddexp(0, eta)) - penalty @ beta**2 / 2)

    beta = np.zeros(x.shape[1])
    beta[0] = np.log(weights[y].sum() / weights[~y].sum())
    value = objective(beta)
    for _ in range(30):
        chance = (1 + np.tanh(x @ beta / 2)) / 2
        information = (x.T * (weights * chance * (1 - chance))) @ x + np.diag(penalty)
        gradient = x.T @ (weights * (y - chance)) - penalty * beta
        step = np.linalg.solve(information + 1e-9 * np.eye(len(beta)), gradient)
        if np.abs(step).max() < _TOLERANCE:
            return beta + step, information
        while (moved := objective(beta + step)) < value - 1e-9 * abs(value):
            step /= 2
        beta, value = beta + step, moved
    return None


@dataclass(frozen=True)
class _Table:
    db: Database
    units: Units
    features: Features

    def has_one_armed_level(self) -> bool:
        by_level = self._by_level(
            self.features.score(self.units.book, 0, np.zeros(len(self.features)))
        )
        # At a chance of 1/2, a level of one arm has residuals of 1/2 and curvatures of 1/4 each.
        return any(((np.abs(r) == 2 * c) & (c > 0)).any() for r, c in by_level.values())

    def maximise(
        self, beta: Floats, information: Floats, penalty: Floats, is_rare: Floats
    ) -> tuple[Floats, Floats] | None:
        """BFGS from the sample's fit. Returns the coefficients and their covariance."""
        gradient, curvature = self._slope(beta, penalty)
        information = information + np.diag(
            is_rare * np.maximum(curvature - np.diag(information), 0)
        )
        covariance = inverse = np.linalg.inv(information + 1e-9 * np.eye(len(beta)))
        for _ in range(_MOST_SCANS):
            step = inverse @ gradient
            if (size := np.abs(step).max()) < _TOLERANCE:
                return beta + step, covariance
            step /= max(1.0, size)
            moved, _ = self._slope(beta + step, penalty)
            change = gradient - moved
            if (bend := step @ change) > 0:
                turn = inverse @ change / bend
                inverse = inverse - np.outer(turn, step) - np.outer(step, turn)
                inverse += (1 + change @ turn) / bend * np.outer(step, step)
            if moved @ step > -0.9 * (gradient @ step):  # otherwise it overshot: only learn from it
                beta, gradient = beta + step, moved
        return None

    def _slope(self, beta: Floats, penalty: Floats) -> tuple[Floats, Floats]:
        """The gradient of the penalised log-likelihood, and its curvature along each dummy."""
        book = self.units.book
        score = self.features.score(book, beta[0], beta[1:])
        indices = [feature.ordinal for feature in self.features.columns if feature.spread]
        totals = self.db.record(
            "distance/gradient", units=self.units, score=score, ordinals=indices
        )
        by_level = self._by_level(score)
        sums, curvatures = {}, {}
        for index in {feature.ordinal for feature in self.features.columns}:
            residuals, curvature = by_level.get(
                index, (np.array([0, totals["residual"]]), np.zeros(2))
            )
            sums[index] = np.array(
                [residuals, np.full(len(residuals), totals.get(f"r{index}") or 0.0)]
            )
            curvatures[index] = np.array([curvature, curvature])
        gradient = np.r_[totals["residual"], self.features.totals(sums)]
        return gradient - penalty * beta, np.r_[0, self.features.totals(curvatures)] + penalty

    def _by_level(self, score: Score) -> dict[int, tuple[Floats, Floats]]:
        """For each covariate with dummies, the sums of residual and of curvature by code."""
        indices = {feature.ordinal for feature in self.features.columns if not feature.spread}
        chunks = [
            c for c in self.units.book.chunks if any(x.ordinal in indices for x in c.covariates)
        ]
        if not chunks:
            return {}
        found = self.db.arrays(
            "distance/level_gradient", units=self.units, score=score, chunks=chunks
        )
        sums = {}
        for at, chunk in enumerate(chunks):
            rows = found["chunk"] == at
            for c in (c for c in chunk.covariates if c.ordinal in indices):
                codes = c.codes_in(found["value"][rows], chunk.shift)
                residual, curvature = (
                    np.bincount(codes, found[name][rows], len(c.labels) + 1)
                    for name in ("residual", "curvature")
                )
                sums[c.ordinal] = residual, curvature
        return sums


def _coefficients(
    units: Units, features: Features, names: list[str], beta: Floats, covariance: Floats
) -> list[Record]:
    """Undo the standardising. A number that is missing counts as zero beside its indicator."""
    back = np.eye(len(beta))
    for at, (index, _, center, spread) in enumerate(features.columns, 1):
        if spread and (bins := units.book.covariates[index].bins):
            shift = (center + bins.origin) / spread
            back[at, at], back[0, at] = 1 / spread, -shift
            for other, feature in enumerate(features.columns, 1):
                back[other, at] += shift * (feature.ordinal == index and not feature.spread)
    errors = np.sqrt(np.maximum(np.diag(back @ covariance @ back.T), 0))
    return [
        {"term": name, "coefficient": float(value), "std_error": float(error)}
        for name, value, error in zip(["(intercept)", *names], back @ beta, errors, strict=True)
    ]
