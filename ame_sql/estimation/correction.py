"""The correction for what the groups do not match on, and what it does to the variance.

Each arm's outcome is fitted on that arm's matched units, under their comparison weights w. The
corrected mean is then still a weighted sum of outcomes. To each weight u it adds

    d = w x'(X'WX + K)^-1 g,

where x is the unit's terms, K the ridge penalties, and g the other arm's mean of x less this arm's.
With e for a residual and s^2 for the noise, that adds to the variance

    sum((2 u d + d^2) e^2) + s^2 l'Kl,    where l = (X'WX + K)^-1 g.

The last term is the prior variance of the imbalance that the penalties leave uncorrected.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ame_sql.data.responses import Outcome
from ame_sql.data.sample import Floats
from ame_sql.design.design import TARGETS
from ame_sql.design.review import Review
from ame_sql.models.interactions import fit_with_products
from ame_sql.models.ridge import Fit, Matrix, fit_linear
from ame_sql.models.terms import Model, Term


class Cost(NamedTuple):
    """What the correction does to the variance of an arm's mean."""

    factor: float = 1.0  # on the variance of the weighted residuals
    added: float = 0.0
    freedom: float = 1.0  # of `added`


@dataclass(frozen=True)
class _ArmFit:
    model: Model
    fit: Fit
    squares: Floats  # each row's squared residual, as it would be had the fit not seen that row
    others: Matrix  # the other arm's rows, in this fit's columns


@dataclass(frozen=True)
class Correction:
    review: Review
    fits: Sequence[Sequence[_ArmFit]]  # [column of the outcome][arm]

    @classmethod
    def of(cls, review: Review, outcome: Outcome) -> Self:
        terms = [*review.terms, *review.share_terms(), *review.products]
        return cls(
            review, [_fit_arms(review, terms, y) for y in outcome.targets(review.sample.y).T]
        )

    def models(self, column: int) -> list[Model]:
        return [arm.model for arm in self.fits[column]]

    def relevant(self) -> frozenset[int]:
        """The covariates that clearly bear on the outcome."""
        return frozenset().union(*(arm.fit.relevant(0.001) for arms in self.fits for arm in arms))

    def matters(self, term: Term) -> bool:
        """Might the outcome depend on this many-level covariate or product?"""
        return any(term.places in arm.fit.significant(0.01) for arms in self.fits for arm in arms)

    def cost(
        self, column: int, arm: int, subgroup: int, a: float, b: float, share: float, lone: float
    ) -> Cost:
        """For an arm whose weights are a + b * comparison_weight. `share` of the estimand's units
        are of the other arm, and `lone` of this arm's units have no companion in their group."""
        review, own = self.review, self.fits[column][arm]
        is_own, system, rate = review.sample.treated == arm, own.fit.system, review.rates[arm]
        rows, others = (
            np.flatnonzero(review.subgroup[side] == subgroup) for side in (is_own, ~is_own)
        )
        compared = review.comparison_weight[is_own][rows]
        u = a + b * compared
        if not (seen := u**2 @ own.fit.residuals[rows] ** 2) and not (
            share and len(others) and compared.any()
        ):
            return Cost()
        is_inexact, is_used = system.matrix.involving(review.inexact), np.isfinite(system.penalties)
        # Fitting what a group shares takes nothing from its spread, only from a lone unit's.
        used, is_dense = system.freedom(), np.arange(len(is_used)) < len(system.gram)
        exposed = used @ np.where(is_inexact, 1, lone * is_dense) / used.sum()
        plain = float(u**2 @ own.squares[rows])
        factor = 1 + rate * exposed * (plain / seen - 1) if seen else 1.0
        if not (share and review.inexact and len(others) and compared.any()):
            return Cost(factor)
        gap = own.others.sums(np.full(len(others), 1 / len(others)), others)
        gap = share * is_inexact * (gap - system.matrix.sums(compared / compared.sum(), rows))
        pull = system.solve(gap)
        d = system.weights * system.matrix.times(pull)
        parts = d**2 * own.squares
        change = parts.sum() + 2 * (u * d[rows]) @ own.squares[rows]
        leftover = own.fit.noise * float(system.penalties[is_used] @ pull[is_used] ** 2)
        if change < 0 and plain:  # as a share, so that the variance stays positive
            return Cost(factor * max(0.0, 1 + change * rate / plain), leftover, len(d))
        # With a rare or skewed outcome, a few rows carry all that is known of the noise.
        freedom = parts.sum() ** 2 / (parts @ parts) if parts @ parts else 1.0
        return Cost(factor, max(change, 0.0) + leftover, max(1.0, freedom))


def _fit_arms(review: Review, terms: Sequence[Term], y: Floats) -> list[_ArmFit]:
    """The larger arm gives the shape, and the smaller only its departure from that."""
    sample, covariates = review.sample, review.spec.book.covariates if review.inexact else []
    arms, base, fits = sample.arms(), Model(0.0, {}), {}
    for arm in sorted((0, 1), key=lambda arm: (-len(arms[arm]), TARGETS[review.estimand][arm])):
        own, weights = arms[arm], _fitting_weights(review, arm)
        fit = partial(fit_linear, y=y[sample.treated == arm] - base.predict(own), weights=weights)
        found, products = fit_with_products(fit, terms, covariates, own, weights)
        terms, base = [*terms, *products], base.plus(found.model)
        squares = found.residuals**2 / (1 - found.system.leverages())
        fits[arm] = _ArmFit(base, found, squares, Matrix(found.system.matrix.terms, arms[1 - arm]))
    return [fits[0], fits[1]]


def _fitting_weights(review: Review, arm: int) -> Floats:
    """Equal, for an arm that stands in for no unit of any estimand."""
    weights = review.comparison_weight[review.sample.treated == arm]
    if not any(TARGETS[name][1 - arm] for name in review.spec.estimands) or not weights.any():
        return np.ones(len(weights))
    return np.asarray(weights / weights[weights > 0].mean())
