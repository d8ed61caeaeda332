"""The per-arm linear model of the outcome behind the corrected estimate and its standard error.

Two fits share each arm's Gram matrix. The *correction* is all but least squares, so that it is
unbiased and its error can be stated. The *expectation* is shrunk to predict well: what it leaves
of an outcome is that unit's noise, free of effects that vary with the covariates.
"""

import base64
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ame_sql.data.codebook import Codebook
from ame_sql.data.responses import Outcome
from ame_sql.data.sample import Floats, Sample
from ame_sql.models.features import WELL_OBSERVED, Feature, Features, Score

_MOST_FEATURES = 1_200
_PENALTIES = np.r_[10.0 ** np.arange(-6, 7, 0.5), np.inf][::-1]


class ArmModel(NamedTuple):
    correction: Floats  # [outcome column, loose feature]
    covariance: Floats  # [outcome column, loose feature, loose feature]
    expectation: Floats  # [outcome column, feature]
    freedom: Floats  # the degrees of freedom behind `covariance`
    center: Floats  # [feature], the sample's mean
    reuse: Floats  # [outcome column, loose feature, feature]: the correction's covariance with
    # a weighted mean of the same units, for each step of that mean's features from `center`
    inflation: Floats  # undoes the expectation's overfit to the units it was fitted on


@dataclass(frozen=True)
class Model:
    features: Features
    loose: Sequence[int]  # the features on which some group's units differ
    arms: Sequence[ArmModel]

    @classmethod
    def fit(
        cls,
        sample: Sample,
        outcome: Outcome,
        loose: Collection[int],
        drawn_from: Sequence[int] | None,
    ) -> Self:
        """`drawn_from` is the size of each arm, if the sample's units were also matched."""
        features = Features.of(sample, _MOST_FEATURES)
        columns = [at for at, feature in enumerate(features.columns) if feature.place in loose]
        arms = [_Arm(arm, features, outcome) for arm in replace(sample, outcome=outcome).arms()]
        # The larger arm gives the shape, and the smaller only what clearly differs from it.
        larger, smaller = (0, 1) if arms[0].rows >= arms[1].rows else (1, 0)
        fits = {larger: arms[larger].expectation(np.zeros_like(arms[larger].moment))}
        fits[smaller] = arms[smaller].expectation(fits[larger][0])
        models = []
        for treated, arm in enumerate(arms):
            expectation, used = fits[treated]
            overfit = np.minimum(used / drawn_from[treated], 0.5) if drawn_from else 0 * used
            fitted = (arm.correction(column, columns) for column in range(len(used)))
            correction, covariance, freedom, reuse = map(np.array, zip(*fitted, strict=True))
            reuse = reuse * arm.rows / drawn_from[treated] if drawn_from else reuse[:, :, :0]
            models.append(
                ArmModel(
                    correction,
                    covariance,
                    expectation.T,
                    freedom,
                    arm.mean,
                    reuse,
                    1 / (1 - overfit),
                )
            )
        return cls(features, columns, models)

    def expected(self, book: Codebook) -> list[list[Score]]:
        """For each outcome column, each arm's expectation."""
        by_arm = (
            [self.features.score(book, 0, row) for row in arm.expectation] for arm in self.arms
        )
        return [list(scores) for scores in zip(*by_arm, strict=True)]

    def to_text(self) -> str:
        stream = io.BytesIO()
        columns = np.array(self.features.columns, dtype=float).reshape(-1, 4)
        np.savez(stream, columns, np.array(self.loose, dtype=int), *self.arms[0], *self.arms[1])
        return base64.b64encode(stream.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        columns, loose, *arms = np.load(io.BytesIO(base64.b64decode(text))).values()
        features = [
            Feature(int(place), int(code), *rest) for place, code, *rest in columns.tolist()
        ]
        half = len(arms) // 2
        return cls(
            Features(features), loose.tolist(), [ArmModel(*arms[:half]), ArmModel(*arms[half:])]
        )


class _Arm:
    """One arm's centred sums of squares and products."""

    def __init__(self, sample: Sample, features: Features, outcome: Outcome) -> None:
        self._sample, self._features, self.rows = sample, features, len(sample)
        self._y = sample.targets - sample.targets.mean(axis=0)
        self._prior = np.where(np.ptp(self._y, axis=0) > 0, self._y.var(axis=0), outcome.variance)
        size = len(features)
        gram, self.moment, total = (
            np.zeros((size, size)),
            np.zeros((size, self._y.shape[1])),
            np.zeros(size),
        )
        for rows, x in features.parts(sample):
            gram += _gram_of(x)
            self.moment += x.T @ self._y[rows]
            total += x.sum(axis=0)
        self.mean = total / self.rows
        self._sizes = np.diag(gram)
        self._variety = np.diag(gram - np.outer(total, self.mean)) / np.maximum(self._sizes, 1e-300)
        self._observed = self._sizes >= WELL_OBSERVED - 0.5
        self._gram = gram - np.outer(total, self.mean)

    def expectation(self, base: Floats) -> tuple[Floats, Floats]:
        """Ridge around `base`, by generalised cross-validation; and the freedom that it used."""
        moment = self.moment - self._gram @ base
        total = np.sum(self._y**2, axis=0) - np.sum(base * (self.moment + moment), axis=0)
        values, vectors = _spectrum(self._gram[np.ix_(self._observed, self._observed)])
        along = vectors.T @ moment[self._observed]
        shrink = 1 / (values + _PENALTIES[:, None])  # [penalty, direction]
        used = shrink @ values
        left = np.maximum(total - (shrink * (2 - values * shrink)) @ along**2, 1e-12 * total)
        spare = self.rows - 1 - used
        scores = left / np.maximum(spare, 1)[:, None] ** 2
        scores[used > self.rows / 2] = np.inf
        best = np.argmax(scores <= scores.min(axis=0) + 1e-7 * np.abs(scores.min(axis=0)), axis=0)
        coefficients = base.copy()
        coefficients[self._observed] += vectors @ (shrink[best].T * along)
        return coefficients, used[best]

    def correction(self, column: int, loose: Sequence[int]) -> tuple[Floats, Floats, float, Floats]:
        """The loose coefficients, their covariance, its degrees of freedom, and `reuse`.

        The only shrinkage is the prior that no coefficient is far beyond the outcome's SD, which
        also gives an honest error to one that the sample says nothing about.
        """
        if not loose:
            return np.zeros(0), np.zeros((0, 0)), 1.0, np.zeros((0, len(self.mean)))
        y, prior = self._y[:, column], self._prior[column]
        values, vectors = _spectrum(self._gram)
        along = vectors.T @ self.moment[:, column]
        noise, penalty = prior, 1.0
        for _ in range(3 if np.ptp(y) and self.rows > 2 * len(values) else 0):
            shrink = 1 / (values + penalty)
            left = y @ y - (shrink * (2 - values * shrink)) @ along**2
            noise = max(left, 0.0) / (self.rows - 1 - shrink @ values)
            penalty = float(np.clip(noise / prior, 1e-8, 1))
        shrink = 1 / (values + penalty)
        beta, inverse = vectors @ (shrink * along), (vectors * shrink) @ vectors.T
        learned = (vectors[loose] * (1 - (penalty * shrink) ** 2)) @ vectors[loose].T

        meat, squares, total = np.zeros_like(inverse), np.zeros(self.rows), np.zeros(len(beta))
        for rows, x in self._features.parts(self._sample):
            # A residual lacks the share of the noise that its own row fitted: about 1/n for each
            # level of n rows that it has.
            leverage = np.minimum((x * x) @ (self._variety / (self._sizes + penalty)), 1)
            squares[rows] = (y[rows] - x @ beta + self.mean @ beta) ** 2 + leverage * noise
            meat += _gram_of(x * np.sqrt(squares[rows, None]))
            total += x.T @ squares[rows]
        shift = np.outer(self.mean, total - squares.sum() * self.mean / 2)
        sandwich = inverse[loose] @ (meat - shift - shift.T) @ inverse[:, loose]
        # With a rare or skewed outcome, a few rows carry all that is known of the noise.
        carrying = np.sum((squares / squares.sum()) ** 2) if squares.any() else 1.0
        freedom = max(1.0, min(self.rows - 1 - shrink @ values, 1 / carrying))
        covariance = sandwich + prior * (np.eye(len(loose)) - learned)
        return beta[loose], covariance, float(freedom), noise * inverse[loose]


def _gram_of(x: Any) -> Floats:
    gram = x.T @ x
    return np.asarray(gram.toarray() if hasattr(gram, "toarray") else gram)


def _spectrum(gram: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues and vectors of the directions in which the features vary."""
    values, vectors = np.linalg.eigh(gram)
    varies = values > 1e-10 * max(values.max(initial=0), 1)
    return values[varies], vectors[:, varies]
