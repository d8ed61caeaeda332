"""The terms of the propensity model and of the Mahalanobis distance."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ame_sql.data import limits
from ame_sql.data.codebook import Covariate
from ame_sql.data.sample import Sample, sample_of
from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.errors import InputError
from ame_sql.models.features import Feature, Features

_SAMPLE_PER_ARM = 20_000
_SAMPLE_CELLS = 4_000_000
_MOST_EXACT_LEVELS = 200  # an exact column with more is left to the strata


@dataclass(frozen=True)
class Terms:
    """A number is standardised, a category has k - 1 dummies, and NULL has an indicator."""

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
        terms = [term for covariate in covariates for term in _terms(covariate, units, sample)]
        return cls(Features([feature for _, feature in terms]), [name for name, _ in terms], sample)

    def without_overlap(self) -> list[str]:
        """The numbers on which every sampled unit of one arm lies beyond all of the other."""
        apart = []
        for name, feature in zip(self.names, self.features.columns, strict=True):
            if feature.spread:
                raw = self.sample.raw[feature.place]
                arms = [raw[(self.sample.treated == arm) & ~np.isnan(raw)] for arm in (0, 1)]
                if all(map(len, arms)) and max(map(np.min, arms)) > min(map(np.max, arms)):
                    apart.append(name)
        return apart


def _terms(covariate: Covariate, units: Units, sample: Sample) -> Iterator[tuple[str, Feature]]:
    place = covariate.place
    if covariate.is_number:
        values = sample.raw[place][~np.isnan(sample.raw[place])]
        center, spread = (values.mean(), values.std()) if len(values) else (0, 0)
        spread = spread or units.census[f"r{place}_largest"]
        yield covariate.name, Feature(place, 1, float(center), float(spread))
    for code in [*range(2, len(covariate.labels) + 1), *[0] * covariate.has_gaps]:
        label = covariate.label(code)
        yield f"{covariate.name}={'(missing)' if label is None else label}", Feature(place, code)
