"""Weighted ridge regression on terms, for an outcome or, by reweighting, for a 0/1 arm.

Ordinary terms get a weak prior, which matters only where they are nearly as many as the rows. The
levels of a many-level covariate are a random effect, whose variance is estimated. They are never
spread into columns, so their number has no limit.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ame_sql.data.sample import Floats, Sample
from ame_sql.models.algebra import blocks, contrasts, inverse_root
from ame_sql.models.columns import Part, columns_of
from ame_sql.models.terms import Cells, Ints, Model, Term

_MOST_COLUMNS = 1_500  # past this, the widest categories are treated as random effects too
_MOST_CROSSED = 1_500  # levels of random effects, for their cross products to be kept
_PRIOR_SHARE = 4.0  # the prior variance of all covariates' effects together, over the outcome's
_LOGIT_PRIOR = 40.0  # the same, in squared log odds
_CLEAR = 3.0  # standard errors, for a random effect to count as shown
_NEWTON_STEPS = 25
_SLACK = 1e-6  # in the log likelihood, for rounding


class Matrix:
    """A sample's columns: the intercept and the ordinary terms, then the random effects' levels.

    An ordinary term has no column for an empty cell, and its levels are orthonormal contrasts.
    That gives the fit of one column for each cell, from fewer columns.
    """

    def __init__(self, terms: Sequence[Term], sample: Sample) -> None:
        self.sample, self.levels = sample, dict[Term, Ints]()
        self.bases: dict[Term, Floats] = {}  # [cell, column]
        self._even: dict[Term, Floats] = {}  # equal shares of cells, which the intercept stands for
        parts, width, self.spans = [], 1, dict[Term, slice]()
        for term in sorted(terms, key=lambda term: term.size):
            index, is_category = term.index(sample), len(term.cells) == 1 and not term.ramps
            if term.is_random or (is_category and width + term.size > _MOST_COLUMNS):
                self.levels[term] = index
                continue
            is_seen = np.zeros(term.size, dtype=bool)
            is_seen[index if term.size > 1 else 0] = True
            basis = self.bases[term] = _basis(tuple(is_seen.tolist()), term.is_slope)
            self.spans[term] = slice(width, width := width + basis.shape[1])
            parts.append(Part(basis, index, term.multiplier(sample) if term.is_slope else None))
            if not term.is_slope:
                self._even[term] = is_seen / is_seen.sum()
        self.dense = columns_of(parts, len(sample))
        self.fixed, self.random = list(self.bases), list(self.levels)
        for term in self.random:
            self.spans[term] = slice(width, width := width + term.size)
        self.width = width
        self._latest: tuple[Floats, Floats] | None = None  # weights, and their Gram matrix
        self._crossed: tuple[Floats, Floats, Any] | None = None  # the same for the levels

    @property
    def terms(self) -> list[Term]:
        return self.fixed + self.random

    def involving(self, ordinals: frozenset[int]) -> Floats:
        """Which columns depend on any of these covariates."""
        involved = np.zeros(self.width, dtype=bool)
        for term, span in self.spans.items():
            involved[span] = bool(term.ordinals & ordinals)
        return involved

    def times(self, coefficients: Floats) -> Floats:
        total = self.dense.times(coefficients[: self.dense.width])
        for term, levels in self.levels.items():
            total += coefficients[self.spans[term]][levels]
        return np.asarray(total)

    def sums(self, weights: Floats) -> Floats:
        """Each column's weighted sum."""
        by_level = [np.bincount(at, weights, term.size) for term, at in self.levels.items()]
        return np.concatenate([self.dense.sums(weights), *by_level])

    def gram(self, weights: Floats) -> Floats:
        if not self._latest or self._latest[0] is not weights:
            self._latest = weights, self.dense.gram(weights)
        return self._latest[1]

    def normal(self, weights: Floats) -> Callable[[Floats], Floats]:
        """Multiplication by X'WX. With few levels, that needs no pass over the rows."""
        size, rows = self.dense.width, len(self.sample)
        if self.width - size > _MOST_CROSSED:
            return lambda vector: self.sums(weights * self.times(vector))
        if not self._crossed or self._crossed[0] is not weights:
            from scipy.sparse import csr_array

            columns = np.column_stack(
                [self.spans[t].start - size + at for t, at in self.levels.items()]
            )
            entries = np.ones(columns.size), columns.ravel(), np.arange(rows + 1) * len(self.levels)
            levels = csr_array(entries, shape=(rows, self.width - size))
            weighted = (levels.T * weights).tocsc()
            cross = np.zeros((size, self.width - size))
            for own in blocks(rows):
                cross += (weighted[:, own] @ self.dense.values[:, own].T).T
            within = weighted @ levels
            is_full = within.nnz > within.shape[0] ** 2 / 8
            self._crossed = weights, cross, within.toarray() if is_full else within
        (_, cross, within), gram = self._crossed, self.gram(weights)
        return lambda v: np.r_[
            gram @ v[:size] + cross @ v[size:], v[:size] @ cross + within @ v[size:]
        ]

    def predict(self, model: Model) -> Floats:
        """As `model.predict` on the sample, for a model of this matrix's terms."""
        coefficients = self.by_column(model.coefficients)
        coefficients[0] = model.intercept + sum(
            self._even[term] @ table
            for term, table in model.coefficients.items()
            if term in self._even
        )
        return self.times(coefficients)

    def by_column(self, tables: Mapping[Term, Floats]) -> Floats:
        """From a value for each cell of some terms."""
        values = np.zeros(self.width)
        for term, table in tables.items():
            values[self.spans[term]] = table @ self.bases[term] if term in self.bases else table
        return values

    def cell_means(self, terms: Sequence[Term], weights: Floats) -> dict[Term, Floats]:
        """The weighted mean of each cell of these terms, which need not be the matrix's own."""
        weights = weights / weights.sum()
        sums, sample = self.dense.sums(weights), self.sample
        return {
            term: self.bases[term] @ sums[self.spans[term]] + self._even.get(term, 0)
            if term in self.bases
            else np.bincount(term.index(sample), weights * term.multiplier(sample), term.size)
            for term in terms
        }

    def unseen(self, term: Term, gap: Floats) -> float:
        """The squared length of what a gap in a term's cell means has outside its columns."""
        if term not in self.bases:
            return 0.0
        outside = gap - self.bases[term] @ (gap @ self.bases[term])
        return float(outside @ outside)

    def model(self, coefficients: Floats) -> Model:
        tables = {term: coefficients[span] for term, span in self.spans.items()}
        tables |= {term: basis @ tables[term] for term, basis in self.bases.items()}
        return Model(
            float(coefficients[0]), {t: table for t, table in tables.items() if table.any()}
        )


@lru_cache(256)
def _basis(is_seen: tuple[bool, ...], is_slope: bool) -> Floats:
    """[cell, column]: each cell that is seen, or else their contrasts. One column may be zero."""
    seen = np.flatnonzero(is_seen)
    own = np.eye(len(seen)) if is_slope else contrasts(len(seen))
    basis = np.zeros((len(is_seen), max(1, own.shape[1])))
    basis[seen, : own.shape[1]] = own
    return basis


@dataclass(frozen=True)
class System:
    """The normal equations X'WX + diag(penalties). An infinite penalty leaves a column out."""

    matrix: Matrix
    weights: Floats
    gram: Floats  # of the dense columns
    penalties: Floats

    @cached_property
    def root(self) -> Floats:
        """R, such that R'R is the inverse for the dense columns."""
        penalties = self.penalties[: len(self.gram)]
        is_used = np.isfinite(penalties)
        scale = np.where(is_used, self.gram.diagonal() + penalties, np.inf) ** -0.5
        own = self.gram * scale * scale[:, None]
        np.fill_diagonal(own, 1 + 1e-11)
        return np.asarray(inverse_root(own) * scale)

    @cached_property
    def inverse(self) -> Floats:
        return self.root.T @ self.root

    @cached_property
    def variances(self) -> Floats:
        """The diagonal of the inverse."""
        return np.asarray(np.einsum("ij,ij->j", self.root, self.root))

    @cached_property
    def _by_level(self) -> Floats:
        return np.asarray(1 / (self._level_weights + self.penalties[len(self.gram) :] + 1e-300))

    @cached_property
    def _level_weights(self) -> Floats:
        sums = (np.bincount(at, self.weights, t.size) for t, at in self.matrix.levels.items())
        return np.concatenate([[], *sums])

    def solve(self, right: Floats) -> Floats:
        """By conjugate gradients, which the dense inverse alone ends in one step."""
        size, is_used = len(self.gram), np.isfinite(self.penalties)

        def guess(left: Floats) -> Floats:
            return np.concatenate(
                [self.root @ left[:size] @ self.root, self._by_level * left[size:]]
            )

        if not is_used[size:].any():
            return guess(right)
        penalties, solution, left = np.where(is_used, self.penalties, 0), 0 * right, right.copy()
        direction, normal = guess(left), self.matrix.normal(self.weights)
        error = first = left @ direction
        for _ in range(200):
            if error <= 1e-14 * first:
                break
            image = normal(direction) + penalties * direction
            step = error / (direction @ image)
            solution, left = solution + step * direction, left - step * image
            error, previous = left @ (turned := guess(left)), error
            direction = turned + error / previous * direction
        return solution

    def leverages(self) -> Floats:
        """How much of each row's own noise its fitted value takes up."""
        matrix = self.matrix
        spare = 1 - self.weights * matrix.dense.lengths(self.root)
        for term, levels in matrix.levels.items():
            spare *= (
                1
                - self.weights * self._by_level[matrix.spans[term].start - len(self.gram) + levels]
            )
        return np.asarray(np.clip(1 - spare, 0, 0.95))

    def freedom(self) -> Floats:
        """The degrees of freedom that each column uses."""
        penalties, variances = self.penalties[: len(self.gram)], self.variances
        dense = (variances > 0) - np.where(variances > 0, penalties, 0) * variances
        return np.concatenate([dense, self._by_level * self._level_weights])


@dataclass(frozen=True)
class Fit:
    system: System
    coefficients: Floats
    residuals: Floats
    noise: float  # the variance of a row of weight 1
    shown: frozenset[Term]  # the random effects that the data clearly show
    design_effect: float  # Kish's: how much the unequal weights inflate a variance

    @property
    def model(self) -> Model:
        return self.system.matrix.model(self.coefficients)

    def relevant(self, level: float) -> frozenset[int]:
        return frozenset().union(*self.significant(level))

    def significant(self, level: float) -> set[frozenset[int]]:
        """The covariates, and the products of covariates, that Wald's test finds at this level."""
        found = {ordinals for ordinals, chance in self._p_values.items() if chance < level}
        return found | {term.ordinals for term in self.shown}

    @cached_property
    def _p_values(self) -> dict[frozenset[int], float]:
        from scipy.special import chdtrc

        system, matrix, p_values = self.system, self.system.matrix, {}
        columns = defaultdict[frozenset[int], list[int]](list)
        for term in matrix.fixed:
            if system.variances[(span := matrix.spans[term]).start]:
                columns[term.ordinals] += range(span.start, span.stop)
        for ordinals, own in columns.items():
            root, beta = system.root[:, own], self.coefficients[own]
            freedom = max(1.0, len(own) - system.variances[own] @ system.penalties[own])
            statistic = max(0, beta @ np.linalg.lstsq(root.T @ root, beta, rcond=1e-14)[0])
            scale = max(self.noise * self.design_effect, 1e-300)
            p_values[ordinals] = float(chdtrc(freedom, statistic / scale))
        return p_values


def fit_linear(matrix: Matrix, y: Floats, weights: Floats) -> Fit:
    gram = matrix.gram(weights)
    total = float(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
    moments, size = matrix.sums(weights * y), np.count_nonzero(weights)
    prior = _prior(matrix, _PRIOR_SHARE * total)
    noise, shown = total, dict[Term, bool]()

    def solved() -> tuple[System, Floats, Floats]:
        with np.errstate(divide="ignore", invalid="ignore"):
            penalties = np.where(prior > 0, max(noise, 1e-9 * total) / prior, np.inf)
        system = System(matrix, weights, gram, penalties)
        coefficients = system.solve(moments)
        return system, coefficients, y - matrix.times(coefficients)

    def noise_left() -> float:
        system, _, residuals = solved()
        if size <= 2 * (used := system.freedom().sum()):
            return noise
        return float(weights @ residuals**2 / weights.sum() * size / (size - used))

    # A product shares only what the main terms leave, so that they still serve its empty cells.
    is_product = np.zeros(matrix.width, dtype=bool)
    for term in matrix.fixed:
        is_product[matrix.spans[term]] = len(term.ordinals) > 1
    of_products, prior[is_product] = prior[is_product], 0
    noise = noise_left()
    prior[is_product] = of_products * max(noise / (total or 1), 1e-4)
    noise = noise_left()
    system, coefficients, residuals = solved()
    for term in matrix.random:  # its own share of the treated may explain part of it
        variance, shown[term] = _level_variance(matrix, term, residuals, weights)
        for share in (t for t in matrix.fixed if not t.prior and t.cells == term.cells):
            prior[matrix.spans[share]] = variance
    if any(not term.prior for term in matrix.fixed):
        system, coefficients, residuals = solved()
    if matrix.random:
        for term in matrix.random:
            prior[matrix.spans[term]] = _level_variance(matrix, term, residuals, weights)[0]
        if largest := max(prior[matrix.spans[term].start] for term in matrix.random):
            noise = max(noise - largest, noise / 100)
            noise = noise_left()
            system, coefficients, residuals = solved()
    clear = frozenset(filter(shown.get, shown))
    return Fit(system, coefficients, residuals, noise, clear, weights @ weights / weights.sum())


def fit_logistic(matrix: Matrix, weights: Floats, start: Floats | None = None) -> Fit:
    """The log odds of treatment, by Newton's method from the log odds `start`."""
    from scipy.special import expit, logit

    y, prior = matrix.sample.treated, _prior(matrix, _LOGIT_PRIOR)
    coefficients = np.zeros(matrix.width)
    coefficients[0] = logit(np.average(y, weights=weights))
    eta = matrix.times(coefficients) if start is None else start
    shown, is_settled = dict[Term, bool](), not matrix.random

    def loss(coefficients: Floats, eta: Floats) -> float:
        penalty = np.sum(coefficients[prior > 0] ** 2 / prior[prior > 0]) / 2
        return float(weights @ (np.logaddexp(0, eta) - y * eta) + penalty)

    for step in range(_NEWTON_STEPS):
        chance = expit(eta)
        curvature = weights * np.maximum(chance * (1 - chance), 1e-6)
        with np.errstate(divide="ignore"):
            system = System(matrix, curvature, matrix.gram(curvature), 1 / prior)
        old, before, share = coefficients, eta, 1.0
        coefficients = system.solve(matrix.sums(curvature * eta + weights * (y - chance)))
        eta = matrix.times(coefficients)
        # A whole step can overshoot without end where an arm is rare.
        worst = loss(old, before) + _SLACK if step or start is None else np.inf
        while share > 1e-3 and loss(coefficients, eta) > worst:
            coefficients, eta, share = (coefficients + old) / 2, (eta + before) / 2, share / 2
        if not is_settled and step:
            chance, is_settled = expit(eta), True
            spread = np.maximum(chance * (1 - chance), 1e-6)
            for term in matrix.random:
                found = _level_variance(matrix, term, (y - chance) / spread, weights * spread)
                prior[matrix.spans[term]], shown[term] = min(found[0], 4.0) * found[1], found[1]
        elif is_settled and curvature @ (eta - before) ** 2 < share:  # within the fit's own error
            break
    clear = frozenset(filter(shown.get, shown))
    return Fit(system, coefficients, y - expit(eta), 1.0, clear, weights @ weights / weights.sum())


def treated_share_terms(term: Term, rows: Floats, treated: Floats, sample: Sample) -> list[Term]:
    """For a random effect with these counts by level: lines in the levels' log odds of treatment,
    and in their log size (Mundlak's device).

    Shrinking a level towards zero would leave its confounding in. Shrinking it towards what levels
    with a like share of treated units show does not.
    """
    from scipy.special import expit, logit

    rate = treated.sum() / rows.sum()
    excess = (treated - rows * rate) ** 2 - treated * (1 - rate) ** 2 - (rows - treated) * rate**2
    pairs = np.sum(np.maximum(rows - 1, 0)) * (rate * (1 - rate)) ** 2
    variance = np.clip(np.sum(excess / np.maximum(rows, 1)) / (pairs or np.inf), 0.05, 4)
    odds = np.zeros(term.size)
    for _ in range(8):  # Newton's steps to each level's posterior mode
        chance = expit(logit(rate) + odds)
        slope = treated - rows * chance - odds / variance
        odds += np.clip(slope / (rows * chance * (1 - chance) + 1 / variance), -1, 1)
    shapes = odds, np.log1p(rows), odds / np.sqrt(1 + rows)  # small levels vary more
    return [term.shaped(values, sample, prior=0) for values in shapes]


def _prior(matrix: Matrix, total: float) -> Floats:
    """Each column's prior variance; for now, none for a random effect."""
    covariates = len(frozenset().union(*(term.ordinals for term in matrix.terms)))
    prior = np.zeros(matrix.width)
    prior[0] = np.inf
    for term in matrix.fixed:
        # A product is there because the data showed it, so it does not share with the rest.
        prior[matrix.spans[term]] = (
            term.prior * total / (max(covariates, 4) if len(term.ordinals) == 1 else 4)
        )
    return prior


def _level_variance(
    matrix: Matrix, term: Term, residuals: Floats, weights: Floats
) -> tuple[float, bool]:
    """The variance of a random effect, from the products of residuals that share a level; and
    whether it is clear. It errs high by a standard error, since too little would leave bias."""

    def by_level(values: Floats) -> Floats:
        return np.bincount(matrix.levels[term], values, term.size)

    scale, own = 1 / np.maximum(by_level(weights), 1e-300), (weights * residuals) ** 2
    if (pairs := scale @ (by_level(weights) ** 2 - by_level(weights**2))) <= 1e-9:
        return 0.0, False
    variance = scale @ (by_level(weights * residuals) ** 2 - by_level(own)) / pairs
    error = (
        np.sqrt(2 * np.sum(scale * (scale * np.maximum(by_level(own) ** 2 - by_level(own**2), 0))))
        / pairs
    )
    is_clear = bool(variance > _CLEAR * error)
    if not is_clear and not isinstance(term.cells[0], Cells):
        return 0.0, False
    return float(max(variance, 0) + error), is_clear
