"""The terms of a flexible model: every level, a curve for every measure, and their products.

A term is a table of coefficients, indexed by some *cells* and multiplied by some *ramps*. It is
evaluated on a sample in Python, and on the packed keys in SQL by the macro `formula`.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.codebook import Chunk, Codebook, Covariate
from ame_sql.data.sample import Floats, Sample, Values

Ints = NDArray[np.intp]

MANY_LEVELS = 30  # past this, levels are a random effect: the data say how far to shrink them
_KNOTS = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995)
_ROWS_PAST_KNOT = 20
_MOST_BENDS = 500  # over all measures
_FEW_VALUES = 6  # a measure with no more is cut between each two, to form products
_MOST_WHOLE_NUMBERS = 100_000
_FINE_STEPS, _RATIO_STEPS = 64, 16
_MOST_IN_RATIOS = 12  # measures
_HOUR, _DAY = 3_600.0, 86_400.0
_ROWS_PER_LEVEL = 20
_CLUSTERS_PER_LEVEL = 3
_MOST_NUMBERS = 12_000_000  # in the matrix of one arm
_BEND_PRIOR = 0.25  # the prior variance of a ramp's rise, beside that of a level or a line


@dataclass(frozen=True, eq=False)
class Cells:
    """A covariate's codes or, with `merged`, the cell that each code falls in."""

    ordinal: int
    size: int
    merged: Ints | None = None

    def of(self, sample: Values) -> Ints:
        codes = sample.codes[self.ordinal].clip(0, len(self) - 1).astype(np.intp)
        return np.asarray(codes if self.merged is None else self.merged[codes])

    def __len__(self) -> int:
        return self.size if self.merged is None else len(self.merged)


class Divisor(NamedTuple):
    """What makes a measure a ratio. Raw values are stored less an origin, so it has both."""

    ordinal: int
    origin: float
    numerator_origin: float


@dataclass(frozen=True, eq=False)
class Steps:
    """The interval between `cuts` that a measure, or its ratio to another, falls in, from 1.
    Cell 0 is NULL, and a ratio to what is not positive."""

    ordinal: int
    cuts: Sequence[float]
    divisor: Divisor | None = None

    @property
    def size(self) -> int:
        return len(self.cuts) + 2

    def values(self, sample: Values) -> Floats:
        if not (divisor := self.divisor):
            return sample.raw[self.ordinal]
        bottom = sample.raw[divisor.ordinal] + divisor.origin
        top = sample.raw[self.ordinal] + divisor.numerator_origin
        return np.asarray(top / np.where(bottom > 0, bottom, np.nan))

    def of(self, sample: Values) -> Ints:
        values = self.values(sample)
        if len(self.cuts) > _FINE_STEPS:
            return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.cuts, values, "right"))
        cells = np.logical_not(np.isnan(values)).view(np.uint8)
        for cut in self.cuts:  # for so few, quicker than a search
            cells += (values >= cut).view(np.uint8)
        return cells.astype(np.intp)


@dataclass(frozen=True, eq=False)
class WholeNumbers:
    """Each whole `step` from `lowest` as a level: a day, or a code such as a store's number. In a
    cycle, such as the days of the week, they repeat. Cell 0 is NULL, and any value out of range."""

    ordinal: int
    lowest: float
    size: int
    step: float = 1.0
    is_cycle: bool = False

    def of(self, sample: Values) -> Ints:
        steps = np.floor((sample.raw[self.ordinal] - self.lowest) / self.step + 0.5)
        cells = 1 + np.nan_to_num(steps % (self.size - 1) if self.is_cycle else steps, nan=-1)
        return np.where((cells > 0) & (cells < self.size), cells, 0).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Ramp:
    """A measure, held between `low` and `high`, and standardised; 0 for NULL. With `by_code`, the
    measure is a number that each code of a category stands for."""

    ordinal: int
    low: float
    high: float
    center: float
    spread: float
    by_code: Floats | None = None

    def at(self, values: Floats) -> Floats:
        held = np.clip(values, self.low, self.high)
        held -= self.center
        held /= self.spread
        held[np.isnan(held)] = 0
        return held

    def of(self, sample: Values) -> Floats:
        if self.by_code is None:
            return self.at(sample.raw[self.ordinal])
        return np.asarray(self.at(self.by_code).take(sample.codes[self.ordinal], mode="clip"))


Factor = Cells | Steps | WholeNumbers


@dataclass(frozen=True, eq=False)
class Term:
    cells: tuple[Factor, ...] = ()
    ramps: tuple[Ramp, ...] = ()
    prior: float = 1.0  # the relative prior variance of its coefficients
    shape: Floats | None = None  # a value for each cell, which then share one coefficient

    @cached_property
    def ordinals(self) -> frozenset[int]:
        divisors = (f.divisor for f in self.cells if isinstance(f, Steps) and f.divisor)
        return frozenset(f.ordinal for f in (*self.cells, *self.ramps, *divisors))

    @cached_property
    def size(self) -> int:
        return math.prod(factor.size for factor in self.cells) if self.shape is None else 1

    @property
    def is_random(self) -> bool:
        return len(self.cells) == 1 and not self.ramps and self.size > MANY_LEVELS + 1

    @property
    def is_slope(self) -> bool:
        return bool(self.ramps) or self.shape is not None

    def index(self, sample: Values) -> Ints:
        if not self.cells or self.shape is not None:
            return np.zeros(len(sample), dtype=np.intp)
        index = self.cells[0].of(sample)
        for factor in self.cells[1:]:
            index = index * factor.size + factor.of(sample)
        return index

    def multiplier(self, sample: Values) -> Floats:
        if self.shape is not None:
            return self.shape.take(self.cells[0].of(sample))
        first, *others = [ramp.of(sample) for ramp in self.ramps] or [np.ones(len(sample))]
        return math.prod(others, start=first)

    def shaped(self, values: Floats, sample: Values, prior: float) -> Term:
        """One line in a value of each of this term's levels."""
        seen = values[self.index(sample)]
        return Term(self.cells, prior=prior, shape=(values - seen.mean()) / (seen.std() or 1))

    def times(self, other: Term) -> Term:
        return Term(self.cells + other.cells, self.ramps + other.ramps)

    def name(self, book: Codebook) -> str:
        return " x ".join(book.covariates[ordinal].name for ordinal in sorted(self.ordinals))

    def label(self, book: Codebook, index: int) -> str:
        """Of one coefficient."""

        def between(ordinal: int, low: float, high: float) -> str:
            covariate = book.covariates[ordinal]
            origin = covariate.bins.origin if covariate.bins else 0
            span = f" in [{low + origin:.6g}, {high + origin:.6g})"
            return covariate.name + span * bool(low > -math.inf or high < math.inf)

        if self.shape is not None:
            return f"{self.name(book)} (its levels' own log odds, standardised)"
        parts = []
        cells = np.unravel_index(index, [factor.size for factor in self.cells] or 1)
        for factor, cell in zip(self.cells, map(int, cells), strict=False):
            covariate = book.covariates[factor.ordinal]
            if isinstance(factor, Steps) and factor.divisor:
                divisor = book.covariates[factor.divisor.ordinal].name
                parts.append(f"{covariate.name} / {divisor} in interval {cell}")
            elif cell and isinstance(factor, WholeNumbers):
                unit = f"on weekday {cell}" if factor.step == _DAY else f"at hour {cell - 1}"
                parts.append(f"{covariate.name} {unit}")
            elif cell and isinstance(factor, Steps):
                parts.append(
                    between(
                        factor.ordinal, *[-math.inf, *factor.cuts, math.inf][cell - 1 : cell + 1]
                    )
                )
            elif cell and isinstance(factor, Cells) and factor.merged is not None:
                own = [covariate.label(int(code)) for code in np.flatnonzero(factor.merged == cell)]
                parts.append(f"{covariate.name} in [{own[0]}, {own[-1]}]")
            else:
                label = covariate.label(cell)
                parts.append(f"{covariate.name}={'(missing)' if label is None else label}")
        return " x ".join(parts + [between(r.ordinal, r.low, r.high) for r in self.ramps])


def main_terms(
    covariates: Sequence[Covariate], sample: Sample, knots: Sample | None = None
) -> list[Term]:
    """Each level, and a piecewise-linear curve of each measure, bent at the quantiles of `knots`
    or else of the sample. A measure also gets fine levels, which count only where they show."""
    measures = {c.ordinal: found for c in covariates if (found := _measure(c, knots or sample))}
    quantiles: Sequence[float] = _KNOTS if len(measures) * len(_KNOTS) <= _MOST_BENDS else (0.5,)
    quantiles = quantiles if len(measures) <= _MOST_BENDS / 2 else ()
    terms = []
    for c in covariates:
        if not c.is_number or c.has_nulls:
            terms.append(Term((Cells(c.ordinal, len(c.labels) + 1),)))
        if c.ordinal in measures:
            terms += _curve(c.ordinal, *measures[c.ordinal], quantiles)
        if c.bins and c.ordinal in measures:
            values = measures[c.ordinal][0]
            terms += [*_cycles(c, values), *_fine_levels(c, values)]
    return _plain_by_cluster(terms, sample)


def _plain_by_cluster(terms: list[Term], sample: Sample) -> list[Term]:
    """A covariate that is constant within clusters has few independent values, which a flexible
    fit would learn by heart. It keeps only its line, or else its levels if they are few."""
    if sample.clusters is None:
        return terms
    shared, most = sample.cluster_level(), len(np.unique(sample.clusters)) / _CLUSTERS_PER_LEVEL
    lines = [t for t in terms if t.ramps and t.ramps[0].high == -t.ramps[0].low == math.inf]
    measures = {term.ordinals for term in lines}

    def has_few_levels(term: Term) -> bool:
        levels = len(np.unique(term.index(sample)))
        return not term.is_random and levels <= (2 if term.ordinals in measures else max(2, most))

    return [
        term
        for term in terms
        if not term.ordinals <= shared or term in lines or (term.cells and has_few_levels(term))
    ]


def factors(covariates: Sequence[Covariate], sample: Values) -> Iterator[Term]:
    """What products are made of: few levels, a measure's quartiles, and its line."""
    for c in covariates:
        if not (found := _measure(c, sample)):
            if not c.is_number and len(c.labels) <= MANY_LEVELS:
                yield Term((Cells(c.ordinal, len(c.labels) + 1),))
            continue
        values, by_code = found
        distinct = np.unique(values)
        cuts = distinct[1:]
        if len(distinct) > _FEW_VALUES:
            cuts = np.setdiff1d(_quantiles(values, (0.25, 0.5, 0.75)), distinct[0])
            cuts = cuts if len(cuts) else distinct[1:2]
            low, high = _quantiles(values, (0.005, 0.995))
            yield from [Term(ramps=(_ramp(c.ordinal, values, low, high, by_code),))] * int(
                low < high
            )
        if by_code is None:
            yield Term((Steps(c.ordinal, cuts.tolist()),))
            yield from _cycles(c, values)
        else:
            merged = np.where(np.isnan(by_code), 0, 1 + np.searchsorted(cuts, by_code, "right"))
            yield Term((Cells(c.ordinal, len(cuts) + 2, merged),))


def _measure(covariate: Covariate, sample: Values) -> tuple[Floats, Floats | None] | None:
    """The sample's values, if they vary and have an order; and for a category, each code's."""
    by_code = None
    if covariate.bins:
        values = sample.raw[covariate.ordinal]
    else:
        labels = [label for label in covariate.labels if label is not None]
        if len(labels) <= _FEW_VALUES or not all(isinstance(v, int | float) for v in labels):
            return None
        by_code = np.array([None, *covariate.labels], dtype=float)
        values = by_code[np.minimum(sample.codes[covariate.ordinal], len(by_code) - 1)]
    values = np.sort(values[~np.isnan(values)])
    return (values, by_code) if len(values) and values[0] < values[-1] else None


def _quantiles(ascending: Floats, shares: Sequence[float]) -> Floats:
    return ascending.take([int(share * (len(ascending) - 1)) for share in shares])


def _ramp(
    ordinal: int, values: Floats, low: float, high: float, by_code: Floats | None, rise: float = 0
) -> Ramp:
    held = np.clip(values, low, high)
    return Ramp(ordinal, low, high, float(held.mean()), rise or float(held.std()), by_code)


def _curve(
    ordinal: int, values: Floats, by_code: Floats | None, quantiles: Sequence[float]
) -> Iterator[Term]:
    """A line, and a ramp between each two knots for what departs from it."""
    low, high = _quantiles(values, (0.03, 0.97))
    spread = float(high - low) / 4 or float(values.std())  # so that no outlier sets the scale
    yield Term(
        ramps=(Ramp(ordinal, -math.inf, math.inf, float(np.median(values)), spread, by_code),)
    )
    shares = [q for q in quantiles if min(q, 1 - q) * len(values) >= _ROWS_PAST_KNOT]
    knots = np.setdiff1d(_quantiles(values, shares), values[[0, -1]]).tolist()
    for low, high in zip([-math.inf, *knots], [*knots, math.inf], strict=True) if knots else ():
        inside = values[(values >= low) & (values <= high)]
        rise = high - low if high - low < math.inf else 2 * float(inside.std()) or spread
        yield Term(ramps=(_ramp(ordinal, values, low, high, by_code, rise),), prior=_BEND_PRIOR)


def _cycles(covariate: Covariate, values: Floats) -> Iterator[Term]:
    """A date's day of the week, from Monday, and its hour of the day."""
    if covariate.bins and covariate.bins.is_time and values[-1] - values[0] > 14 * _DAY:
        monday = 4 * _DAY - covariate.bins.origin
        yield Term((WholeNumbers(covariate.ordinal, monday + _DAY / 2, 8, _DAY, True),))
        if np.ptp((values - monday) % _DAY) > 2 * _HOUR:
            yield Term((WholeNumbers(covariate.ordinal, monday + _HOUR / 2, 25, _HOUR, True),))


def _fine_levels(covariate: Covariate, values: Floats) -> Iterator[Term]:
    """For what a curve would miss: each day, each whole number, and each narrow quantile."""
    assert covariate.bins
    lowest, step = float(values[0]), 1.0
    if covariate.bins.is_time:
        lowest, step = lowest - (lowest + covariate.bins.origin) % _DAY + _DAY / 2, _DAY
    offsets = (values - lowest) / step
    is_whole = covariate.bins.is_time or np.allclose(offsets, offsets.round())
    if is_whole and MANY_LEVELS < offsets[-1] < _MOST_WHOLE_NUMBERS:
        yield Term((WholeNumbers(covariate.ordinal, lowest, round(offsets[-1]) + 3, step),))
    if len(cuts := _cuts(values, _FINE_STEPS)) > MANY_LEVELS:
        yield Term((Steps(covariate.ordinal, cuts),))


def ratios(covariates: Sequence[Covariate], sample: Values) -> Iterator[Term]:
    """The quantiles of each ratio of two amounts, such as a balance over its limit."""
    amounts = []
    for c in covariates:
        if c.bins and not c.bins.is_time and (found := _measure(c, sample)):
            lowest, typical = _quantiles(found[0], (0, 0.1)) + c.bins.origin
            if lowest >= 0 and len(np.unique(found[0])) > _FEW_VALUES:
                amounts.append((c.ordinal, c.bins.origin, typical > 0))
    amounts = sorted(amounts[:_MOST_IN_RATIOS], key=lambda amount: amount[2])
    for (top, origin, _), (bottom, own, is_positive) in combinations(amounts, 2):
        steps = Steps(top, (), Divisor(bottom, own, origin))
        values = np.sort(steps.values(sample))
        if is_positive and len(known := values[~np.isnan(values)]):
            yield Term((replace(steps, cuts=_cuts(known, _RATIO_STEPS)),))


def _cuts(ascending: Floats, parts: int) -> list[float]:
    cuts = np.setdiff1d(_quantiles(ascending, (np.arange(1, parts) / parts).tolist()), ascending[0])
    return list(map(float, cuts))


class Curve(NamedTuple):
    """A piecewise-linear function of a raw value: (upper end, intercept, slope) for each piece."""

    ordinal: int
    pieces: list[tuple[float, float, float]]


class Formula(NamedTuple):
    """A fitted model as SQL evaluates it: the sum of all its parts."""

    book: Codebook
    intercept: float
    lookups: list[tuple[Chunk, list[float]]]  # by the value of the chunk
    curves: list[Curve]
    products: list[tuple[Term, list[float]]]


@dataclass(frozen=True)
class Model:
    intercept: float
    coefficients: dict[Term, Floats]

    def predict(self, sample: Values) -> Floats:
        total = np.full(len(sample), self.intercept)
        for term, table in self.coefficients.items():
            values = table.take(term.index(sample)) if term.size > 1 else table[0]
            total += values * term.multiplier(sample) if term.is_slope else values
        return total

    def plus(self, other: Model) -> Model:
        ours, theirs = self.coefficients, other.coefficients
        both = ours | theirs | {term: ours[term] + theirs[term] for term in ours if term in theirs}
        return Model(self.intercept + other.intercept, both)

    def formula(self, book: Codebook) -> Formula:
        """All that depends on one category is one lookup, and all on one measure is one curve."""
        by_code = {c.ordinal: np.zeros(len(c.labels) + 1) for c in book}
        ramps, products = defaultdict(list), []
        for term, table in self.coefficients.items():
            table = table if term.shape is None else table[0] * term.shape
            match (*term.cells, *term.ramps):
                case (Cells(ordinal, _, None),):
                    by_code[ordinal] += table
                case (Ramp(by_code=None) as ramp,):
                    ramps[ramp.ordinal].append((ramp, float(table[0])))
                case (Ramp() as ramp,) if ramp.by_code is not None:
                    by_code[ramp.ordinal] += table[0] * ramp.at(ramp.by_code)
                case _:
                    products.append((term, table.tolist()))
        tables = [
            (chunk, np.sum([by_code[c.ordinal][codes] for c, codes in chunk.codes()], axis=0))
            for chunk in book.chunks
        ]
        lookups = [(chunk, table.tolist()) for chunk, table in tables if table.any()]
        curves = [Curve(ordinal, list(_pieces(own))) for ordinal, own in ramps.items()]
        return Formula(book, self.intercept, lookups, curves, products)


def _pieces(ramps: Sequence[tuple[Ramp, float]]) -> Iterator[tuple[float, float, float]]:
    ends = sorted({-math.inf, math.inf, *(end for r, _ in ramps for end in (r.low, r.high))})
    for low, high in pairwise(ends):
        intercept = slope = 0.0
        for ramp, coefficient in ramps:
            held = ramp.high if ramp.high <= low else ramp.low if ramp.low >= high else None
            slope += coefficient / ramp.spread * (held is None)
            intercept += coefficient / ramp.spread * ((held or 0.0) - ramp.center)
        yield float(high), float(intercept), slope


def rows_to_fit(covariates: Iterable[Covariate], usual: int) -> int:
    """How many rows of each arm to fit on: fewer if the matrix is wide, more for many levels."""
    sizes = [10 if c.bins else len(c.labels) + 1 for c in covariates]
    width = min(sum(size for size in sizes if size <= MANY_LEVELS + 1), 1_500)
    wanted = max(usual, _ROWS_PER_LEVEL * max(sizes))
    return min(wanted, max(_MOST_NUMBERS // (width + 1), wanted * (wanted > usual) // 4), 1_000_000)
