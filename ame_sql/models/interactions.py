"""Finds the products and ratios of covariates that a fit's residuals show.

Every pair is tested, so a product is found even where neither covariate has an effect alone, as
with the XOR of two flags. A product that is found is then tested against every further covariate.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ame_sql.data.codebook import Covariate
from ame_sql.data.sample import Floats, Sample
from ame_sql.models.columns import Columns, Part, columns_of
from ame_sql.models.ridge import Fit, Matrix
from ame_sql.models.terms import Ints, Term, factors, ratios

_FALSE_FINDS = 0.05  # expected in a round, where there is nothing to find
_ROUNDS, _PER_ROUND = 5, 4
_MOST_COVARIATES = 4  # in one product
_MOST_CELLS, _MOST_COLUMNS = 200, 450  # of one product, and of all
_ROWS_PER_CELL = 15
_MOST_WORK = 3e9  # rows times pairs of columns, in a round


class Search:
    """A sample's terms and the candidates for products, which serve any number of fits."""

    def __init__(
        self, terms: Sequence[Term], covariates: Sequence[Covariate], sample: Sample
    ) -> None:
        self._terms, self._sample, self.matrix = terms, sample, Matrix(terms, sample)
        shared = sample.cluster_level()  # too few independent values to show a product
        covariates = [covariate for covariate in covariates if covariate.ordinal not in shared]
        parts = list(factors(covariates, sample))
        width = sum(part.size for part in parts)
        self._rows = slice(max(2_000, int(_MOST_WORK / (width or 1) ** 2)))
        self._ratios = {term: term.index(sample) for term in ratios(covariates, sample)}
        self._singles = (
            _Factors(parts, sample[self._rows], centred=True) if len(parts) > 1 else None
        )

    def fit(self, fit: Callable[[Matrix], Fit], weights: Floats) -> tuple[Fit, list[Term]]:
        """The fit of the terms and of the products that it needs; and those products."""
        fitted, products, singles = fit(self.matrix), list[Term](), self._singles
        for _ in range(_ROUNDS):
            if not singles or not fitted.residuals.any():
                break
            scores = (weights * fitted.residuals)[self._rows]
            candidates = _tested(singles, singles, scores)
            candidates += _tested_ratios(self._ratios, weights * fitted.residuals)
            if products:
                known = _Factors(products, self._sample[self._rows], centred=False)
                candidates += _tested(known, singles, scores)
            if not (found := _chosen(candidates, [*self._terms, *products], len(self._sample))):
                break
            products = [p for p in products if not any(_contains(new, p) for new in found)] + found
            fitted = fit(Matrix([*self._terms, *products], self._sample))
        return fitted, products


def fit_with_products(
    fit: Callable[[Matrix], Fit],
    terms: Sequence[Term],
    covariates: Sequence[Covariate],
    sample: Sample,
    weights: Floats,
) -> tuple[Fit, list[Term]]:
    return Search(terms, covariates, sample).fit(fit, weights)


class _Factors:
    """The cells of some terms that occur in a sample, in single precision.

    Cells that are `centred` are stored as plain indicators, and without each term's commonest.
    Sums over the columns themselves follow from sums over those.
    """

    def __init__(self, terms: Sequence[Term], sample: Sample, *, centred: bool) -> None:
        parts, means, is_short = [], list[float](), []
        for term in terms:
            index, values = term.index(sample), term.multiplier(sample) if term.is_slope else None
            counts = np.bincount(index if values is None else index[values != 0], None, term.size)
            cells = np.flatnonzero(counts)
            if has_levels := centred and values is None:
                cells = cells[cells != counts.argmax()]
            table = np.eye(term.size)[:, cells] if len(cells) else np.zeros((term.size, 1))
            if centred and values is not None:
                values = values - values.mean()
            parts.append(Part(table, index, values))
            is_short.append(has_levels and len(cells) > 1)  # of two, one mirrors the other
            shares = counts @ table * has_levels / len(sample)
            means += [1 - shares.sum()] * is_short[-1] + shares.tolist()
        self.terms, self._means = terms, np.c_[means]
        self.values = self.squares = columns_of(parts, len(sample), np.float32)
        if any(term.is_slope for term in terms):
            self.squares = Columns(self.values.values**2)
        ends = np.cumsum([1, *(part.table.shape[1] for part in parts)])
        self._firsts, self._is_short = ends[:-1], np.array(is_short)
        self.sizes = np.diff(ends) + self._is_short
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.freedom = np.maximum(self.sizes - centred, 1)

    def completed(self, sums: Floats, *, squared: bool) -> Floats:
        """From [stored column, anything] to [column, anything]."""
        short, means = self._is_short, self._means
        commonest = sums[0] - np.add.reduceat(sums, self._firsts)[short]
        each = np.insert(sums[1:], self._firsts[short] - 1, commonest, axis=0)
        if squared:  # an indicator is its own square
            each *= 1 - 2 * means
        each += (means**2 if squared else -means) * sums[0]
        return each


def _crossed(first: _Factors, second: _Factors, weights: Floats, *, squared: bool) -> Floats:
    """The weighted sum of each product of two columns, or of their squares."""
    if not squared:
        sums = second.values.cross(first.values, weights)
    elif first is second:
        sums = first.squares.gram(weights)
    else:
        sums = second.squares.cross(first.squares, weights)
    return first.completed(second.completed(sums, squared=squared).T.copy(), squared=squared)


def _tested(first: _Factors, second: _Factors, scores: Floats) -> list[tuple[float, Term]]:
    """The products whose score test is clear among so many, with the excess of their statistic."""
    from scipy.special import chdtri

    scores = (scores / (np.abs(scores).max() or 1)).astype(np.float32)
    variances = (scores**2 + np.mean(scores**2)) / 2  # a cell without events still has some
    squares = _crossed(first, second, scores, squared=False) ** 2
    squares /= np.maximum(_crossed(first, second, variances, squared=True), 1e-20)
    totals = np.add.reduceat(np.add.reduceat(squares, second.starts, 1), first.starts, 0)
    freedom = np.outer(first.freedom, second.freedom)
    statistics = totals * freedom / np.outer(first.sizes, second.sizes)
    level = _FALSE_FINDS / statistics.size * (1 + (first is second))
    is_clear = statistics > chdtri(np.arange(freedom.max() + 1), level)[freedom]
    return [
        (
            round(float(statistics[a, b] - 2 * freedom[a, b]), 1),
            first.terms[a].times(second.terms[b]),
        )
        for a, b in np.argwhere(np.triu(is_clear) if first is second else is_clear)
        if not first.terms[a].ordinals & second.terms[b].ordinals
    ]


def _tested_ratios(ratios: Mapping[Term, Ints], scores: Floats) -> list[tuple[float, Term]]:
    """As `_tested`. A ratio that is clear comes before any product, which could only mimic it."""
    from scipy.special import chdtrc

    found, variances = [], (scores**2 + np.mean(scores**2)) / 2
    for term, index in ratios.items():
        statistic = np.sum(
            np.bincount(index, scores) ** 2 / (np.bincount(index, variances) + 1e-300)
        )
        if chdtrc(max(1, term.size - 2), statistic) < _FALSE_FINDS / len(ratios):
            found.append((round(3 * float(statistic), 1), term))
    return found


def _chosen(candidates: list[tuple[float, Term]], known: Sequence[Term], rows: int) -> list[Term]:
    """The strongest few that are new and have room, each on other covariates."""
    products = [term for term in known if len(term.ordinals) > 1]
    room, chosen = _MOST_COLUMNS - sum(term.size for term in products), list[Term]()
    for _, term in sorted(candidates, key=lambda each: -each[0]):
        cells = np.prod([factor.size - 1 for factor in term.cells])
        if (
            len(chosen) < _PER_ROUND
            and len(term.ordinals) <= _MOST_COVARIATES
            and term.size <= min(room, _MOST_CELLS)
            and cells * _ROWS_PER_CELL <= rows
            and not any(term.ordinals == other.ordinals for other in chosen)
            and not any(_contains(other, term) for other in products + chosen)
        ):
            chosen.append(term)
            room -= term.size
    return chosen


def _contains(term: Term, other: Term) -> bool:
    return set(other.cells) <= set(term.cells) and set(other.ramps) == set(term.ramps)
