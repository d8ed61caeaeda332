"""Chained equations: each covariate with gaps is drawn in turn from a multinomial model.

A model sees the covariates before it as imputed, those after it as observed or missing, and the
treatment and outcome. Leaving the outcome out would leave imputed units confounded.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.codebook import Codebook
from ame_sql.data.sample import Floats, Sample, sample_of
from ame_sql.data.units import Units, salt
from ame_sql.db.database import Database
from ame_sql.errors import InputError
from ame_sql.models.features import Features

_SAMPLE_PER_ARM = 10_000
_MOST_FEATURES = 400
_MOST_LEVELS = 64  # rarer levels are not imputed


@dataclass(frozen=True)
class Imputer:
    features: Features
    codes: NDArray[np.int32]  # the levels it draws from
    intercepts: Floats  # [level]
    coefficients: Floats  # [level, feature]
    responses: Floats  # [level, response], see `_responses`

    def draw(self, sample: Sample, random: np.random.Generator) -> NDArray[np.int32]:
        scores = self.features.matrix(sample) @ self.coefficients.T + self.intercepts
        scores += _responses(sample) @ self.responses.T
        choices: NDArray[np.intp] = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
        return self.codes[choices]


def impute_units(db: Database, units: Units, seed: int) -> Units:
    """Fill the usable units' gaps in the database, with models fitted on a bounded sample."""
    book, exact = units.book, units.columns.exact
    for covariate in book.where(lambda c: c.has_gaps and c.name not in exact):
        sample = sample_of(db, units, _SAMPLE_PER_ARM)
        codes = sample.codes[covariate.ordinal]
        imputer = _fit(sample[codes > 0], covariate.ordinal, covariate.name)
        raw = sample.raw.get(covariate.ordinal, np.zeros(len(sample)))
        scores = map(
            imputer.features.score,
            [book] * len(imputer.codes),
            imputer.intercepts,
            imputer.coefficients,
            strict=False,
        )
        table = db.create(
            "data/impute",
            shape="units",
            units=units,
            covariate=covariate,
            codes=imputer.codes.tolist(),
            scores=list(scores),
            responses=imputer.responses.tolist(),
            raw_means=[float(raw[codes == code].mean()) for code in imputer.codes],
            salt=salt(seed, 1 + covariate.ordinal),
        )
        db.discard(units.table)
        units = replace(units, table=table)
    return replace(
        units, book=Codebook([c if c.name in exact else replace(c, has_gaps=False) for c in book])
    )


def impute_sample(sample: Sample, book: Codebook, copies: int, seed: int) -> Sequence[Sample]:
    """Several completed copies of a holdout."""
    random = np.random.default_rng(seed)
    sample = replace(sample, raw={})
    gaps = sample.gaps(book)
    if not gaps.any():
        return [sample]
    completed = [replace(sample, codes=sample.codes.copy()) for _ in range(copies)]
    for covariate, rows in zip(book, gaps, strict=True):
        if rows.any():
            observed = completed[0][np.flatnonzero(~rows)[: 2 * _SAMPLE_PER_ARM]]
            imputer = _fit(observed, covariate.ordinal, covariate.name)
            for copy in completed:
                copy.codes[covariate.ordinal, rows] = imputer.draw(copy[rows], random)
    return completed


def _responses(sample: Sample) -> Floats:
    """The treatment, then each outcome column among controls, then among the treated."""
    treated = sample.treated[:, None]
    return np.hstack([treated, sample.targets * ~treated, sample.targets * treated])


def _fit(observed: Sample, index: int, name: str) -> Imputer:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    from ame_sql.models.estimators import running

    counts = np.bincount(observed.codes[index])
    if not counts.any():
        raise InputError(f"{name!r} has too few values to impute from. Leave it out with exclude.")
    common = np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, np.count_nonzero(counts))]
    observed = observed[np.isin(observed.codes[index], common)]
    features = Features.of(observed, _MOST_FEATURES, without=[index])
    responses = _responses(observed)
    spreads = np.where(responses.std(axis=0) > 0, responses.std(axis=0), 1.0)
    spreads /= 10  # all but frees these from the penalty, which would leave confounding behind
    design = np.hstack([features.matrix(observed), responses / spreads])
    weights, intercepts = np.zeros((len(common), design.shape[1])), np.zeros(len(common))
    if len(common) > 1:
        with (
            running("missing='impute'"),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            model = LogisticRegression(max_iter=200).fit(design, observed.codes[index])
        # With two levels there is one row, for the second against the first.
        weights[-len(model.coef_) :], intercepts[-len(model.coef_) :] = (
            model.coef_,
            model.intercept_,
        )
    coefficients, by_response = np.hsplit(weights, [len(features)])
    return Imputer(
        features, np.sort(common).astype(np.int32), intercepts, coefficients, by_response / spreads
    )
