"""The default models: gradient boosting, helped by an additive fit.

Boosting alone shrinks both the propensity and the outcomes towards their means. An estimate's bias
is the product of those two errors, and in a small sample it makes intervals miss.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import expit, ndtri
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split

from ame_sql.data.sample import Floats

MANY_UNITS = 20_000  # with fewer, threads slow boosting down, and it needs its held-out units back
_HELD_OUT = 0.2
_SHARES = np.linspace(0, 1, 11)

Predictor = Callable[[Floats], Floats]


def outcome_model(matrix: Floats, y: Floats, seed: int) -> Predictor:
    """The additive fit, and boosting of what it leaves."""
    center, spread = y.mean(), y.std()
    target = (y - center) / spread  # boosting works in single precision
    additive = Additive(matrix, target)
    left = target - additive.predict(matrix)
    scale = left.std() or 1.0
    trees = _stopped(HistGradientBoostingRegressor, matrix, left / scale, seed)
    if not trees.validation_score_.argmax():
        return lambda rows: center + spread * additive.predict(rows)
    _refit(trees, matrix, left / scale)
    return lambda rows: center + spread * (additive.predict(rows) + scale * trees.predict(rows))


def propensity_model(matrix: Floats, arms: Floats, seed: int) -> Predictor:
    """The mix of the additive fit and boosting that best predicts held-out units' arms."""
    seen, held, seen_arms, held_arms = train_test_split(
        matrix, arms, test_size=_HELD_OUT, stratify=arms, random_state=seed % 2**32
    )
    trees = _stopped(HistGradientBoostingClassifier, seen, seen_arms, seed)
    smooth, rough = (
        predict(held)[np.arange(len(held)), held_arms]
        for predict in (_additive_chances(seen, seen_arms), trees.predict_proba)
    )
    fits = [np.log(share * rough + (1 - share) * smooth + 1e-12).sum() for share in _SHARES]
    share, additive = _SHARES[np.argmax(fits)], _additive_chances(matrix, arms)
    if not share:
        return additive
    _refit(trees, matrix, arms)
    return lambda rows: share * trees.predict_proba(rows) + (1 - share) * additive(rows)


def _additive_chances(matrix: Floats, arms: Floats) -> Predictor:
    """Each arm against the rest. Of two arms, one fit gives both."""
    fitted = [1] if arms.max() == 1 else range(arms.max() + 1)
    models = [Additive(matrix, arms == arm, logistic=True) for arm in fitted]

    def predict(rows: Floats) -> Floats:
        each = [np.clip(model.predict(rows), 1e-12, 1 - 1e-12) for model in models]
        chances = np.column_stack([1 - each[0], *each] if len(each) == 1 else each)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    return predict


def _stopped(kind: Any, matrix: Floats, target: Floats, seed: int) -> Any:
    """Trees that grow with the sample, added until held-out units have stopped gaining."""
    return kind(
        max_iter=300,
        max_leaf_nodes=int(np.clip(np.sqrt(len(target)) / 4, 4, 31)),
        min_samples_leaf=int(np.clip(len(target) // 20, 2, 20)),
        early_stopping=True,
        n_iter_no_change=10,
        validation_fraction=_HELD_OUT,
        random_state=seed % 2**32,
    ).fit(matrix, target)


def _refit(trees: Any, matrix: Floats, target: Floats) -> None:
    if len(target) < MANY_UNITS:
        best = max(int(trees.validation_score_.argmax()), 1)
        trees.set_params(max_iter=best, early_stopping=False).fit(matrix, target)


# A sum of smooth curves, one for each column, with penalties that the evidence chooses.
#
# Each curve has its own penalty, so noise is flattened while a strong confounder is hardly shrunk.
# Straight lines share one more, so that many weak confounders still count together. The product
# of two columns joins them where the residuals clearly show it, since trees are slow to find one.


_MOST_UNITS = 10_000
_MOST_TERMS = 300
_DEGREE = 6
_MOST_PRODUCTS = 10
_FALSE_PRODUCTS = 0.1  # expected in a fit that needs none
_QUANTILES = np.linspace(0, 1, 33)
_NEWTON_STEPS = 6
_PENALTY_STEPS = 4  # within each of those
_DOUBT = 2.0  # a curve's penalty over what the evidence asks, since most curves are noise
_SURVIVES = 0.3  # the degrees of freedom of a curve that is then believed...
_RELAXED = 10.0  # ...and whose penalty is cut by this, since shrinking it would leave confounding


@dataclass(frozen=True)
class _Curve:
    """A column's terms: its value, then polynomials of its rank. All are flat beyond its range."""

    column: int
    knots: Floats
    ranks: Floats  # of the knots, from -1 to 1
    center: float
    spread: float
    degree: int

    @classmethod
    def of(cls, matrix: Floats, column: int, degree: int) -> Self:
        values = np.sort(matrix[:, column])
        knots = np.unique(values[(_QUANTILES * (len(values) - 1)).astype(int)])
        ranks = (values.searchsorted(knots) + values.searchsorted(knots, "right")) / len(values) - 1
        return cls(column, knots, ranks, values.mean(), values.std(), min(degree, len(knots) - 1))

    def line(self, matrix: Floats) -> Floats:
        values = np.clip(matrix[:, self.column], self.knots[0], self.knots[-1])
        return np.asarray((values - self.center) / self.spread)

    def terms(self, matrix: Floats) -> Floats:
        terms = legvander(np.interp(matrix[:, self.column], self.knots, self.ranks), self.degree)
        terms[:, 1:] /= np.arange(1, self.degree + 1)  # wigglier terms are less likely
        terms[:, 0] = self.line(matrix)
        return terms


class Additive:
    """Predicts a standardised target; or if `logistic`, the chance of a target of 0 or 1."""

    def __init__(self, matrix: Floats, target: Floats, *, logistic: bool = False) -> None:
        step = -(-len(target) // _MOST_UNITS)
        matrix, target = matrix[::step], target[::step].astype(float)
        self._logistic, self._curves = logistic, _curves(matrix, target)
        self._products: list[tuple[_Curve, _Curve]] = []
        self._fit(matrix, target)
        self._products = _products(self._curves, matrix, target - self.predict(matrix))
        if self._products:
            self._fit(matrix, target)

    def predict(self, matrix: Floats) -> Floats:
        total, start = np.zeros(len(matrix)), 0
        for block in self._blocks(matrix):
            total += block @ self._weights[start : start + block.shape[1]]
            start += block.shape[1]
        return np.asarray(expit(total)) if self._logistic else total

    def _blocks(self, matrix: Floats) -> Iterator[Floats]:
        """The terms, a few at a time, so that a large batch is never widened whole."""
        yield np.ones((len(matrix), 1))
        yield from (curve.terms(matrix) for curve in self._curves)
        yield from ((a.line(matrix) * b.line(matrix))[:, None] for a, b in self._products)

    def _fit(self, matrix: Floats, target: Floats) -> None:
        groups, own = [0], count(2)  # 0 is the intercept's, and 1 the lines'
        for curve in self._curves:
            groups += [1, *[next(own)] * curve.degree]
        groups += [next(own) for _ in self._products]
        terms = np.hstack(list(self._blocks(matrix)))
        self._weights = _weights(terms, target, np.array(groups), self._logistic)


def _products(
    curves: Sequence[_Curve], matrix: Floats, residuals: Floats
) -> list[tuple[_Curve, _Curve]]:
    """The pairs whose product follows the residuals by more than chance would among so many."""
    if len(curves) < 2:
        return []
    lines = np.column_stack([curve.line(matrix) for curve in curves])
    weighted, pairs = lines * residuals[:, None], np.triu_indices(len(curves), 1)
    z = (np.abs(lines.T @ weighted) / np.sqrt((lines**2).T @ weighted**2 + 1e-12))[pairs]
    clear = -ndtri(_FALSE_PRODUCTS / 2 / len(z))
    best = np.argsort(-z, kind="stable")[:_MOST_PRODUCTS]
    return [(curves[pairs[0][at]], curves[pairs[1][at]]) for at in best if z[at] > clear]


def _curves(matrix: Floats, target: Floats) -> list[_Curve]:
    """Of too many columns, those most correlated with the target."""
    spreads = matrix.std(axis=0)
    columns = np.flatnonzero((np.ptp(matrix, axis=0) > 0) & (spreads > 0) & np.isfinite(spreads))
    if len(columns) > _MOST_TERMS // 2:
        strength = np.abs((target - target.mean()) @ matrix)[columns] / spreads[columns]
        columns = columns[np.argsort(-strength, kind="stable")[: _MOST_TERMS // 2]]
    curves = []
    for degree in range(_DEGREE, 0, -1):
        curves = [_Curve.of(matrix, column, degree) for column in columns.tolist()]
        if sum(curve.degree + 1 for curve in curves) <= _MOST_TERMS:
            break
    return curves


def _weights(terms: Floats, target: Floats, groups: Floats, logistic: bool) -> Floats:
    """Penalised Newton steps, between which MacKay's rule moves each group's penalty."""
    weights, penalties, noise = np.zeros(len(groups)), np.full(groups.max() + 1, 10.0), 1.0
    is_own = np.arange(len(penalties)) > 1
    gram, pull = terms.T @ terms, terms.T @ target
    for _ in range(_NEWTON_STEPS):
        if logistic:
            chances = expit(terms @ weights)
            scaled = terms * np.sqrt(chances * (1 - chances))[:, None]
            gram = scaled.T @ scaled
            pull = gram @ weights + terms.T @ (target - chances)
        for _ in range(_PENALTY_STEPS):
            penalties[0] = 1e-3
            inverse = np.linalg.inv(gram + np.diag(penalties[groups]))
            weights = inverse @ pull
            freedom = np.bincount(groups, 1 - penalties[groups] * inverse.diagonal())
            if not logistic:
                noise = np.sum((target - terms @ weights) ** 2) / max(
                    len(target) - freedom.sum(), 1
                )
            sizes = np.bincount(groups, weights**2) + 1e-12
            penalties = np.clip(noise * freedom / sizes * np.where(is_own, _DOUBT, 1), 1e-2, 1e8)
    penalties[is_own & (freedom > _SURVIVES)] /= _RELAXED
    return np.linalg.solve(gram + np.diag(penalties[groups]), pull)
