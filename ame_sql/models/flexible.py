"""The default models of `aipw`: ridge fits of levels, curves, products and jumps.

An estimate's bias is the product of the errors in the propensity and in the outcomes. So noise is
flattened, but what the data clearly show is hardly shrunk.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import chdtrc, expit

from ame_sql.data.codebook import Covariate
from ame_sql.data.sample import Floats, Sample
from ame_sql.models.interactions import fit_with_products
from ame_sql.models.ridge import Fit, Matrix, fit_linear, fit_logistic
from ame_sql.models.terms import Model, Steps, Term, main_terms

_PENALTY_STEPS = 10
_DOUBT = 2.0  # a covariate's penalty over what the evidence asks, since most show only noise
_SURVIVES = 0.5  # the degrees of freedom of a covariate that is then believed...
_RELAXED = 10.0  # ...and whose penalty is cut by this, since shrinking it would leave confounding
_JUMP_ROUNDS = 3
_FALSE_JUMPS = 0.05  # expected in a round, where there is none to find
_SLICES = 256  # of a measure; a jump lies between two
_WINDOWS = (8, 48)  # how many slices on each side show it
_MOST_CELLS = 200  # of a product that gains a cut

Predictor = Callable[[Sample], Floats]  # gives [arm, row]


def propensity_model(covariates: Sequence[Covariate], sample: Sample, arms: Floats) -> Predictor:
    """Each arm against the rest. Of two arms, one fit gives both."""
    terms = main_terms(covariates, sample)

    def fitted(arm: int) -> _Flexible:
        start = None

        def fit(matrix: Matrix) -> Fit:
            nonlocal start
            found = fit_logistic(matrix, np.ones(len(arms)), start)
            start = matrix.times(found.coefficients)
            return found

        return _Flexible.of(fit, terms, covariates, replace(sample, treated=arms == arm))

    models = [fitted(arm) for arm in ([1] if arms.max() == 1 else range(arms.max() + 1))]

    def predict(rows: Sample) -> Floats:
        each = [expit(np.clip(model.predict(rows), -30, 30)) for model in models]
        return np.array([1 - each[0], *each] if len(each) == 1 else each)

    return predict


def outcome_model(
    covariates: Sequence[Covariate], samples: Sequence[Sample], shares: Sequence[Term]
) -> Predictor:
    """The largest arm gives the shape, and each other only its departure from that."""
    largest = max(samples, key=len)
    spread = max(float(own.y.std()) for own in samples) or 1.0

    def fitted(own: Sample, y: Floats) -> _Flexible:
        fit = partial(fit_linear, y=y, weights=np.ones(len(own)))
        return _Flexible.of(fit, [*main_terms(covariates, own), *shares], covariates, own)

    center = largest.y.mean()
    shape = fitted(largest, (largest.y - center) / spread)
    departures = [
        None if own is largest else fitted(own, (own.y - center) / spread - shape.predict(own))
        for own in samples
    ]

    def predict(rows: Sample) -> Floats:
        each = [model.predict(rows) if model else np.zeros(len(rows)) for model in departures]
        return np.asarray(center + spread * (shape.predict(rows) + np.array(each)))

    return predict


@dataclass(frozen=True)
class _Flexible:
    """A fitted model, whose curves turn flat a little beyond the range that it saw."""

    curves: dict[int, tuple[Floats, Floats]]  # by measure, its knots and the heights there
    rest: Model

    @classmethod
    def of(
        cls,
        fit: Callable[[Matrix], Fit],
        terms: Sequence[Term],
        covariates: Sequence[Covariate],
        sample: Sample,
    ) -> Self:
        found, _ = fit_with_products(fit, terms, covariates, sample, np.ones(len(sample)))
        known = {p: np.sort(raw[~np.isnan(raw)]) for p, raw in sample.raw.items()}
        known = {ordinal: values for ordinal, values in known.items() if len(values)}
        if found.residuals.any():
            shared = sample.cluster_level()
            free = {ordinal: values for ordinal, values in known.items() if ordinal not in shared}
            found = fit(Matrix(_with_learned_priors(_with_jumps(fit, found, free)), sample))
        model, curves = found.model, {}
        rest = dict(model.coefficients)
        for ordinal, values in known.items():
            own = [t for t in rest if t.ordinals == {ordinal} and not t.cells]
            ends = [end for term in own for end in (term.ramps[0].low, term.ramps[0].high)]
            low, high = values[[0, -1]] + np.ptp(values) * np.array([-0.5, 0.5])
            knots = np.unique(np.clip([low, high, *ends], low, high))
            curves[ordinal] = (
                knots,
                sum((rest.pop(t) * t.ramps[0].at(knots) for t in own), 0 * knots),
            )
        return cls(curves, Model(model.intercept, rest))

    def predict(self, rows: Sample) -> Floats:
        total = self.rest.predict(rows)
        for ordinal, curve in self.curves.items():
            total += np.where(rows.codes[ordinal], np.interp(rows.raw[ordinal], *curve), 0)
        return total


def _with_jumps(fit: Callable[[Matrix], Fit], found: Fit, known: dict[int, Floats]) -> Fit:
    """Cut measures where the residuals jump, as at a threshold in a business rule: by themselves,
    and within the products that they are part of. `known` has each one's values, ascending."""
    sample, sliced = found.system.matrix.sample, {}
    for ordinal, values in known.items():
        cuts = np.unique(values[np.arange(_SLICES) * len(values) // _SLICES])[1:]
        if len(cuts) > _WINDOWS[0]:
            sliced[ordinal] = cuts, Steps(ordinal, cuts.tolist()).of(sample)
    for _ in range(_JUMP_ROUNDS):
        terms, has_changed = found.system.matrix.terms, False
        for ordinal, (cuts, slices) in sliced.items():
            for at, rest, old in list(_contexts(terms, ordinal)):
                chance, index = _clearest_jump(found, rest, slices, len(cuts))
                new = rest.times(Term((Steps(ordinal, sorted({*old, float(cuts[index])})),)))
                is_clear = chance < _FALSE_JUMPS / len(cuts) / len(sliced)
                if is_clear and cuts[index] not in old and new.size <= _MOST_CELLS:
                    terms[at : at + 1], has_changed = [new], True
        if not has_changed:
            break
        found = fit(Matrix(terms, sample))
    return found


def _contexts(terms: Sequence[Term], ordinal: int) -> Iterator[tuple[int, Term, Sequence[float]]]:
    """Where a measure may gain a cut: a term's index, its other factors, and the cuts so far."""
    for at, term in enumerate(terms):
        for steps in term.cells if len(term.ordinals) > 1 else ():
            if isinstance(steps, Steps) and steps.ordinal == ordinal:
                others = tuple(factor for factor in term.cells if factor is not steps)
                yield at, Term(others, term.ramps), steps.cuts
    yield len(terms), Term(), ()


def _clearest_jump(fit: Fit, rest: Term, slices: Floats, n_cuts: int) -> tuple[float, int]:
    """The p-value and index of the cut across which residuals differ most, in the cells of
    `rest`. `slices` are from 1, and 0 for NULL."""
    sample, width = fit.system.matrix.sample, n_cuts + 2
    cells, multiplier = rest.index(sample) * width + slices, rest.multiplier(sample)
    variances = (fit.residuals**2 + fit.noise * fit.system.weights) / 2
    totals = np.array(
        [
            np.bincount(cells, each, rest.size * width).reshape(-1, width).cumsum(axis=1)
            for each in (fit.residuals * multiplier, variances * multiplier**2)
        ]
    )
    at, found = np.arange(1, n_cuts + 1), []
    for window in _WINDOWS:
        left, left_variance = totals[..., at] - totals[..., np.maximum(at - window, 0)]
        right, right_variance = totals[..., np.minimum(at + window, width - 1)] - totals[..., at]
        spread = left_variance * right_variance * (left_variance + right_variance)
        squares = (left * right_variance - right * left_variance) ** 2 / (spread + 1e-300)
        statistics, freedom = squares.sum(axis=0), np.maximum((spread > 0).sum(axis=0), 1)
        best = int(np.argmax(np.round(statistics - freedom, 6)))
        found.append((float(chdtrc(freedom[best], statistics[best])), best))
    return min(found)


def _with_learned_priors(fit: Fit) -> list[Term]:
    """MacKay's rule gives each covariate's bends or levels the penalty that the evidence asks for.

    Lines and flags share one, so that many weak confounders still count together.
    """
    system, matrix = fit.system, fit.system.matrix
    tuned = [term for term in matrix.fixed if term.prior]
    groups, names = np.zeros(len(system.gram), dtype=int), dict[object, int]()
    for term in tuned:
        is_line = len(term.ordinals) == 1 and term.prior == 1 and term.size <= 3
        name = is_line or (term.ordinals, term.shape is None)
        groups[matrix.spans[term]] = names.setdefault(name, len(names) + 1)
    first, scales = system.penalties[: len(groups)], np.ones(len(names) + 1)
    first, beta = np.where(np.isfinite(first), first, 0), fit.coefficients[: len(groups)]
    pull = system.gram @ beta + first * beta
    for _ in range(_PENALTY_STEPS):
        penalties = system.penalties[: len(groups)] * scales[groups]
        inverse = replace(system, penalties=penalties).inverse
        freedom = np.bincount(groups, 1 - first * scales[groups] * inverse.diagonal())
        sizes = np.bincount(groups, first * (inverse @ pull) ** 2) + 1e-300
        scales = np.clip(_DOUBT * fit.noise * freedom / sizes, 1, 1e6)
        scales[0] = 1
    scales[freedom > _SURVIVES] /= _RELAXED
    return [
        replace(term, prior=term.prior / scales[groups[matrix.spans[term].start]])
        if term in tuned
        else term
        for term in matrix.terms
    ]
