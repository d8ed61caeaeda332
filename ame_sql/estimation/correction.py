"""The correction for what the groups do not match on, and what it does to the variance.

Each arm's outcome is fitted on that arm's matched units, under their comparison weights w. The
corrected mean is then still a weighted sum of outcomes. To each weight u it adds

    d = w x'(X'WX + K)^-1 g,

where x is the unit's terms, K the ridge penalties, and g the other arm's mean of x less this arm's.
With e for a residual and s^2 for the noise, that adds to the variance

    sum((2 u d + d^2) e^2) + s^2 l'Kl,    where l = (X'WX + K)^-1 g.

The last term is the prior variance of the imbalance that the penalties leave uncorrected.
The correction is Abadie and Imbens's (JBES 29, 2011), and u + d are the implied weights of
Chattopadhyay and Zubizarreta (doi:10.1093/biomet/asac058).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ame_sql.data.responses import Outcome
from ame_sql.data.sample import Floats
from ame_sql.design.design import TARGETS
from ame_sql.design.review import Review
from ame_sql.estimation.clusters import Influence, noise_left
from ame_sql.models.interactions import Search
from ame_sql.models.ridge import Fit, fit_linear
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


class _Arm:
    """One arm of the sample, with all that its fits to several outcomes share."""

    def __init__(self, review: Review, arm: int) -> None:
        self._review, self.rows = review, np.flatnonzero(review.sample.treated == arm)
        self.sample = review.sample[self.rows]
        compared = review.columns["comparison_weight"][self.rows]
        self.weights = np.ones(len(self.sample))  # for an arm that stands in for no unit
        if any(TARGETS[name][1 - arm] for name in review.spec.estimands) and compared.any():
            self.weights = compared / compared[compared > 0].mean()
        self._searches: dict[tuple[Term, ...], Search] = {}
        self.weights_in = lru_cache(4)(self._find_weights)

    def fit(self, terms: tuple[Term, ...], y: Floats, base: Model) -> tuple[_ArmFit, list[Term]]:
        """What `y` has beyond the `base` model; and the products that this needed."""
        if terms not in self._searches:
            covariates = self._review.spec.book.covariates if self._review.inexact else []
            self._searches = dict(list(self._searches.items())[:1])  # the plain terms recur
            self._searches[terms] = Search(terms, covariates, self.sample)
        search = self._searches[terms]
        left = y[self.rows] - (search.matrix.predict(base) if base.coefficients else base.intercept)
        fit = partial(fit_linear, y=left, weights=self.weights)
        found, products = search.fit(fit, self.weights)
        squares = found.residuals**2 / (1 - found.system.leverages())
        return _ArmFit(base.plus(found.model), found, squares), products

    def means(self, terms: Sequence[Term], weights: Floats) -> dict[Term, Floats]:
        return next(iter(self._searches.values())).matrix.cell_means(terms, weights)

    def _find_weights(self, subgroup: int) -> list[Floats]:
        return [weights[self.rows] for weights in self._review.weights_in(subgroup)]


class Correction:
    """Each arm's model of each column of the outcomes. The larger arm gives the shape, and the
    smaller only its departure from that."""

    def __init__(self, review: Review, outcomes: Sequence[Outcome]) -> None:
        self.review, self._arms = review, [_Arm(review, arm) for arm in (0, 1)]
        shared = (*review.terms, *review.share_terms(), *review.products)
        sizes, targets = review.sample.sizes, TARGETS[review.estimand]
        order = sorted((0, 1), key=lambda arm: (-sizes[arm], targets[arm]))
        self._fits: list[dict[int, _ArmFit]] = []
        for outcome in outcomes:
            for y in outcome.targets(review.columns[outcome.column]).T:
                first, products = self._arms[order[0]].fit(shared, y, Model(0.0, {}))
                second, _ = self._arms[order[1]].fit((*shared, *products), y, first.model)
                self._fits.append(dict(zip(order, (first, second), strict=True)))
        self._gap, self._pull = lru_cache(8)(self._find_gap), lru_cache(4)(self._find_pull)
        self._left = lru_cache(None)(self._find_left)

    def models(self, column: int) -> list[Model]:
        return [self._fits[column][arm].model for arm in (0, 1)]

    def relevant(self) -> frozenset[int]:
        """The covariates that clearly bear on an outcome."""
        return frozenset().union(*(fit.relevant(0.001) for fit in self._every_fit()))

    def matters(self, term: Term) -> bool:
        """Might an outcome depend on this many-level covariate or product?"""
        return any(term.ordinals in fit.significant(0.01) for fit in self._every_fit())

    def cost(
        self, column: int, arm: int, subgroup: int, a: float, b: float, share: float, lone: float
    ) -> Cost:
        """For an arm whose weights are a * matched + b * comparison_weight. `share` of the
        estimand's units are of the other arm, and `lone` of this arm's are alone in their group."""
        side, own, rate = self._arms[arm], self._fits[column][arm], self.review.rate(arm)
        system = own.fit.system
        matched, compared = side.weights_in(subgroup)
        u = a * matched + b * compared
        seen, plain = float(u**2 @ own.fit.residuals**2), float(u**2 @ own.squares)
        # Fitting what a group shares takes nothing from its spread, only from a lone unit's.
        used, exposure = system.freedom(), system.matrix.involving(self.review.inexact) * 1.0
        exposure[1 : len(system.gram)] = np.maximum(exposure[1 : len(system.gram)], lone)
        factor = 1 + rate * (used @ exposure) / used.sum() * (plain / seen - 1) if seen else 1.0
        if not share or not self.review.inexact:
            return Cost(factor)
        d, leftover = self._pull(column, arm, subgroup)
        d, leftover = share * d, share**2 * leftover
        parts = d**2 * own.squares
        change = float(parts.sum() + 2 * (u * own.squares) @ d)
        if change < 0 and plain:  # as a share, so that the variance stays positive
            return Cost(factor * max(0.0, 1 + change * rate / plain), leftover, len(d))
        # With a rare or skewed outcome, a few rows carry all that is known of the noise.
        freedom = float(parts.sum() ** 2 / (parts @ parts)) if parts @ parts else 1.0
        return Cost(factor, max(change, 0.0) + leftover, max(1.0, freedom))

    def influence(
        self, column: int, arm: int, subgroup: int, share: float
    ) -> tuple[Influence, float]:
        """In place of `cost`, where there are clusters; and the last term of the variance."""
        fit, clusters = self._fits[column][arm].fit, self._arms[arm].sample.clusters
        assert clusters is not None
        ids, index = np.unique(clusters, return_inverse=True)
        d, leftover = np.zeros(len(index)), 0.0
        if share and self.review.inexact:
            d, leftover = self._pull(column, arm, subgroup)
        weights, scores = (share * np.bincount(index, each) for each in (d, d * fit.residuals))
        return Influence(ids, weights, scores, self._left(column, arm)), share**2 * leftover

    def _find_left(self, column: int, arm: int) -> Floats:
        """The diagonal of (I - H)(I - H)', for the hat matrix H of the clusters' means; over what
        it would be with an intercept alone."""
        system, clusters = self._fits[column][arm].fit.system, self._arms[arm].sample.clusters
        assert clusters is not None
        index, weights = np.unique(clusters, return_inverse=True)[1], system.weights + 1e-9
        sums = np.array([np.bincount(index, weights * x) for x in system.matrix.dense.values])
        pulls = system.inverse @ (sums / sums[0])
        left = 1 + np.sum(pulls * (sums @ sums.T @ pulls - 2 * sums), axis=0)
        return np.asarray(left / np.maximum(noise_left(sums[0] / sums[0].sum()), 1e-9))

    def _find_pull(self, column: int, arm: int, subgroup: int) -> tuple[Floats, float]:
        """d and the last term of the variance, for a share of 1."""
        fit = self._fits[column][arm].fit
        matrix, penalties = fit.system.matrix, fit.system.penalties
        inexact = tuple(term for term in matrix.terms if term.ordinals & self.review.inexact)
        gaps = self._gap(inexact, arm, subgroup)
        pull, is_used = fit.system.solve(matrix.by_column(gaps)), np.isfinite(penalties)
        leftover = penalties[is_used] @ pull[is_used] ** 2 + sum(
            matrix.unseen(term, gap) / penalties[matrix.spans[term].start]
            for term, gap in gaps.items()
        )
        return fit.system.weights * matrix.times(pull), fit.noise * float(leftover)

    def _find_gap(self, terms: tuple[Term, ...], arm: int, subgroup: int) -> dict[Term, Floats]:
        own, other = self._arms[arm], self._arms[1 - arm]
        (_, compared), (matched, _) = own.weights_in(subgroup), other.weights_in(subgroup)
        if not (compared.any() and matched.any()):  # the sample has missed a small subgroup
            return {}
        theirs, ours = other.means(terms, matched), own.means(terms, compared)
        return {term: theirs[term] - ours[term] for term in terms}

    def _every_fit(self) -> list[Fit]:
        return [arm.fit for arms in self._fits for arm in arms.values()]
