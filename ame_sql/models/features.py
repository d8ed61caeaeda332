"""The one builder of model matrices.

A model's columns are `Features`. Each constructor below only chooses them. `Features` names them,
makes their matrix in Python, and turns their coefficients into a prediction from keys in SQL.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ame_sql.data import limits
from ame_sql.data.codebook import Chunk, Codebook, Covariate
from ame_sql.data.levels import Label
from ame_sql.data.raw import RawColumn
from ame_sql.data.sample import Floats, Sample, Values, sample_of
from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.errors import InputError

_FEW_LEVELS = 50  # a covariate with more has columns only for its well-observed levels
_WELL_OBSERVED = 10
_BLOCK_CELLS = 500_000
_SAMPLE_PER_ARM = 20_000
_SAMPLE_CELLS = 4_000_000
_MOST_EXACT_LEVELS = 200  # an exact column with more is left to the strata


class Feature(NamedTuple):
    """A level's indicator or, with a `spread`, a measure: the standardised value in that bin."""

    ordinal: int  # the index of its covariate
    code: int  # 0 is NULL; a number that is not binned has the one code 1
    center: float = 0.0
    spread: float = 0.0

    def name(self, covariate: str, labels: Sequence[Label]) -> str:
        if self.spread:
            return covariate
        label = labels[self.code - 1] if self.code else None
        return f"{covariate}={'(missing)' if label is None else label}"


class Lookup(NamedTuple):
    """A chunk's share of a prediction: `offsets[chunk] + slopes[chunk] * raw`."""

    chunk: Chunk
    offsets: list[float]
    slopes: list[float] | None


class Score(NamedTuple):
    intercept: float
    slopes: list[tuple[int, float]]  # by covariate, of the numbers that need no lookup
    lookups: list[Lookup]


@dataclass(frozen=True)
class Features:
    columns: Sequence[Feature]

    @classmethod
    def of(cls, sample: Sample, most: int, without: Collection[int] = ()) -> Self:
        """Features for the `most` best-observed levels of a sample."""
        levels = []
        for index, codes in enumerate(sample.codes):
            counts = np.bincount(codes)
            least = 1 if np.count_nonzero(counts) <= _FEW_LEVELS else _WELL_OBSERVED
            if index not in without:
                levels += [
                    (-counts[code], index, int(code)) for code in np.flatnonzero(counts >= least)
                ]
        if len(levels) > most:  # equally common levels go together, whatever their codes
            rarest = sorted(levels)[most][0]
            levels = [level for level in levels if level[0] < rarest]
        columns = [Feature(index, code) for _, index, code in levels]
        for index, code, *_ in [column for column in columns if column.ordinal in sample.raw]:
            values = sample.raw[index][sample.codes[index] == code]
            if np.ptp(values) > 0:
                columns.append(Feature(index, code, float(values.mean()), float(values.std())))
        return cls(columns)

    @classmethod
    def of_raw(cls, columns: Sequence[RawColumn], values: Values) -> Self:
        """Each number, centred on its mean; and an indicator for NULL and for every level."""
        features = []
        for index, column in enumerate(columns):
            if not column.is_category:
                known = values.raw[index][values.codes[index] > 0]
                features.append(Feature(index, 1, float(known.mean()) if len(known) else 0, 1.0))
            codes = range(1 - column.has_nulls, column.n_codes + 1)
            features += [Feature(index, code) for code in codes]
        return cls(features)

    def __len__(self) -> int:
        return len(self.columns)

    def blocks(self, sample: Values, *, as_given: bool = False) -> Iterator[tuple[slice, Floats]]:
        """`matrix`, a few rows at a time."""
        indices, codes = (np.array([f[at] for f in self.columns], dtype=np.int32) for at in (0, 1))
        slopes = [(at, feature) for at, feature in enumerate(self.columns) if feature.spread]
        step = max(256, _BLOCK_CELLS // max(1, len(self)))
        for rows in (slice(start, start + step) for start in range(0, len(sample), step)):
            block = (sample.codes[indices, rows] == codes[:, None]).astype(float)
            for at, feature in slopes:
                raw = np.nan_to_num(sample.raw[feature.ordinal][rows])
                if as_given:
                    block[at] = np.where(block[at], raw, feature.center)
                else:
                    block[at] *= (raw - feature.center) / feature.spread
            yield rows, block.T

    def matrix(self, sample: Values, *, as_given: bool = False) -> Floats:
        """[row, feature]. Measures `as_given` keep their units, with their center for NULL."""
        matrix = np.empty((len(sample), len(self)), order="C" if as_given else "F")
        for rows, block in self.blocks(sample, as_given=as_given):
            matrix[rows] = block
        return matrix

    def totals(self, sums: Mapping[int, Floats]) -> Floats:
        """Each feature's total, from each covariate's sums of weight and of raw value by code."""
        totals = np.zeros(len(self))
        for at, (index, code, center, spread) in enumerate(self.columns):
            weight, raw, *_ = sums[index]
            if code < len(weight):  # otherwise only the holdout has this level
                totals[at] = (
                    (raw[code] - center * weight[code]) / spread if spread else weight[code]
                )
        return totals

    def score(self, book: Codebook, intercept: float, coefficients: Floats) -> Score:
        """A prediction as lookups by chunk."""
        offsets = [np.zeros(len(covariate.labels) + 1) for covariate in book]
        slopes = [np.zeros(len(covariate.labels) + 1) for covariate in book]
        for (index, code, center, spread), coefficient in zip(
            self.columns, coefficients, strict=True
        ):
            if code >= len(offsets[index]):  # a level that only the holdout has
                continue
            if spread:
                slopes[index][code] = coefficient / spread
            offsets[index][code] += -center * coefficient / spread if spread else coefficient
        plain = [chunk.covariates[0].ordinal for chunk in book.chunks if chunk.is_constant]
        intercept += sum(offsets[index][1] for index in plain)
        lookups = []
        for chunk in (chunk for chunk in book.chunks if not chunk.is_constant):
            offset = np.sum([offsets[c.ordinal][codes] for c, codes in chunk.codes()], axis=0)
            slope = slopes[chunk.binned.ordinal] if chunk.binned else np.zeros(0)
            if offset.any() or slope.any():
                lookups.append(
                    Lookup(chunk, offset.tolist(), slope.tolist() if slope.any() else None)
                )
        return Score(
            float(intercept), [(p, float(slopes[p][1])) for p in plain if slopes[p][1]], lookups
        )


@dataclass(frozen=True)
class Terms:
    """The features of the propensity model and of the Mahalanobis distance, with their sample.

    A number is standardised, a category has k - 1 dummies, and NULL has an indicator.
    """

    features: Features
    names: list[str]
    sample: Sample

    @classmethod
    def of(cls, db: Database, units: Units) -> Self:
        columns = units.columns
        covariates = [
            c
            for c in units.book
            if c.name in columns.listed
            and not (c.name in columns.exact and len(c.labels) > _MOST_EXACT_LEVELS)
        ]
        size = sum(len(c.labels) + c.has_gaps - (not c.is_number) for c in covariates)
        if size > limits.TERMS:
            widest = max(covariates, key=lambda c: len(c.labels))
            raise InputError(
                f"The covariates make {size:,} terms, {len(widest.labels):,} of them from "
                f"{widest.name!r}; the limit is {limits.TERMS:,}. Put that column in exact, "
                "coarsen it, or give your own score."
            )
        sample = sample_of(db, units, min(_SAMPLE_PER_ARM, _SAMPLE_CELLS // (size + 1)))
        terms = [(c, feature) for c in covariates for feature in _contrasts(c, units, sample)]
        names = [feature.name(c.name, c.labels) for c, feature in terms]
        return cls(Features([feature for _, feature in terms]), names, sample)

    def without_overlap(self) -> list[str]:
        """The numbers on which every sampled unit of one arm lies beyond all of the other."""
        apart = []
        for name, feature in zip(self.names, self.features.columns, strict=True):
            if feature.spread:
                raw = self.sample.raw[feature.ordinal]
                arms = [raw[(self.sample.treated == arm) & ~np.isnan(raw)] for arm in (0, 1)]
                if all(map(len, arms)) and max(map(np.min, arms)) > min(map(np.max, arms)):
                    apart.append(name)
        return apart


def _contrasts(covariate: Covariate, units: Units, sample: Sample) -> Iterator[Feature]:
    index = covariate.ordinal
    if covariate.is_number:
        values = sample.raw[index][~np.isnan(sample.raw[index])]
        center, spread = (values.mean(), values.std()) if len(values) else (0, 0)
        yield Feature(index, 1, float(center), float(spread or units.counts[f"r{index}_largest"]))
    for code in [*range(2, len(covariate.labels) + 1), *[0] * covariate.has_gaps]:
        yield Feature(index, code)


def count_features(columns: Sequence[RawColumn], option: str) -> int:
    """How many `Features.of_raw` would make, unless that is too many."""
    count = sum(c.has_nulls + (c.n_codes if c.is_category else 1) for c in columns)
    if count > limits.MODEL_COLUMNS:
        widest = max(columns, key=lambda column: column.n_codes)
        raise InputError(
            f"{option} make {count:,} columns, one for each number and category; the limit is "
            f"{limits.MODEL_COLUMNS:,}. Use fewer, or coarsen {widest.name!r}."
        )
    return count
