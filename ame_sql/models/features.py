"""The columns of a linear model: fitted on a sample in Python, and applied to keys in SQL."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ame_sql.data.codebook import Chunk, Codebook
from ame_sql.data.sample import Floats, Sample

_FEW_LEVELS = 50  # a covariate with more has columns only for its well-observed levels
WELL_OBSERVED = 10
_BLOCK_CELLS = 500_000


class Feature(NamedTuple):
    """A level's indicator or, with a `spread`, the standardised raw value within that bin."""

    place: int
    code: int
    center: float = 0.0
    spread: float = 0.0


class Lookup(NamedTuple):
    """A chunk's share of a prediction: `offsets[chunk] + slopes[chunk] * raw`."""

    chunk: Chunk
    offsets: list[float]
    slopes: list[float] | None


class Score(NamedTuple):
    intercept: float
    slopes: list[tuple[int, float]]  # by place, of the numbers that need no lookup
    lookups: list[Lookup]


@dataclass(frozen=True)
class Features:
    columns: Sequence[Feature]

    @classmethod
    def of(cls, sample: Sample, most: int, without: Collection[int] = ()) -> Self:
        """Features for the `most` best-observed levels of a sample."""
        levels = []
        for place, codes in enumerate(sample.codes):
            counts = np.bincount(codes)
            least = 1 if np.count_nonzero(counts) <= _FEW_LEVELS else WELL_OBSERVED
            if place not in without:
                levels += [
                    (-counts[code], place, int(code)) for code in np.flatnonzero(counts >= least)
                ]
        if len(levels) > most:  # equally common levels go together, whatever their codes
            rarest = sorted(levels)[most][0]
            levels = [level for level in levels if level[0] < rarest]
        columns = [Feature(place, code) for _, place, code in levels]
        for place, code, *_ in [column for column in columns if column.place in sample.raw]:
            values = sample.raw[place][sample.codes[place] == code]
            if np.ptp(values) > 0:
                columns.append(Feature(place, code, float(values.mean()), float(values.std())))
        return cls(columns)

    def __len__(self) -> int:
        return len(self.columns)

    def blocks(self, sample: Sample) -> Iterator[tuple[slice, Floats]]:
        """The design matrix, a few rows at a time."""
        places, codes = (np.array([f[at] for f in self.columns], dtype=np.int32) for at in (0, 1))
        slopes = [(at, feature) for at, feature in enumerate(self.columns) if feature.spread]
        step = max(256, _BLOCK_CELLS // max(1, len(self)))
        for rows in (slice(start, start + step) for start in range(0, len(sample), step)):
            block = (sample.codes[places, rows] == codes[:, None]).astype(float)
            for at, feature in slopes:
                raw = np.nan_to_num(sample.raw[feature.place][rows])
                block[at] *= (raw - feature.center) / feature.spread
            yield rows, block.T

    def parts(self, sample: Sample) -> Iterator[tuple[slice, Any]]:
        """`blocks`, or else one sparse matrix where most of their cells would be zero."""
        if len(self) < 100 + 10 * len({feature.place for feature in self.columns}):
            yield from self.blocks(sample)
            return
        import scipy.sparse

        rows = [np.flatnonzero(sample.codes[f.place] == f.code) for f in self.columns]
        values = [
            (sample.raw[f.place][own] - f.center) / f.spread if f.spread else np.ones(len(own))
            for f, own in zip(self.columns, rows, strict=True)
        ]
        entries = np.concatenate(values), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
        yield slice(None), scipy.sparse.csc_array(entries, shape=(len(sample), len(self))).tocsr()

    def matrix(self, sample: Sample) -> Floats:
        blocks = [block for _, block in self.blocks(sample)]
        return np.concatenate(blocks) if blocks else np.empty((0, len(self)))

    def totals(self, sums: Mapping[int, Floats]) -> Floats:
        """Each feature's total, from each covariate's sums of weight and of raw value by code."""
        totals = np.zeros(len(self))
        for at, (place, code, center, spread) in enumerate(self.columns):
            weight, raw, *_ = sums[place]
            if code < len(weight):  # otherwise only the holdout has this level
                totals[at] = (
                    (raw[code] - center * weight[code]) / spread if spread else weight[code]
                )
        return totals

    def score(self, book: Codebook, intercept: float, coefficients: Floats) -> Score:
        """A prediction as lookups by chunk."""
        offsets = [np.zeros(len(covariate.labels) + 1) for covariate in book]
        slopes = [np.zeros(len(covariate.labels) + 1) for covariate in book]
        for (place, code, center, spread), coefficient in zip(
            self.columns, coefficients, strict=True
        ):
            if code >= len(offsets[place]):  # a level that only the holdout has
                continue
            if spread:
                slopes[place][code] = coefficient / spread
            offsets[place][code] += -center * coefficient / spread if spread else coefficient
        plain = [chunk.covariates[0].place for chunk in book.chunks if chunk.is_constant]
        intercept += sum(offsets[place][1] for place in plain)
        lookups = []
        for chunk in (chunk for chunk in book.chunks if not chunk.is_constant):
            offset = np.sum([offsets[c.place][codes] for c, codes in chunk.codes()], axis=0)
            slope = slopes[chunk.binned.place] if chunk.binned else np.zeros(0)
            if offset.any() or slope.any():
                lookups.append(
                    Lookup(chunk, offset.tolist(), slope.tolist() if slope.any() else None)
                )
        return Score(
            float(intercept), [(p, float(slopes[p][1])) for p in plain if slopes[p][1]], lookups
        )
