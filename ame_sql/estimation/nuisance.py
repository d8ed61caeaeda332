"""Propensities and predicted outcomes, each from models that never saw the unit's fold.

The models are fitted on a bounded sample of each arm, and every unit is then scored in batches.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ame_sql.data.codebook import Covariate
from ame_sql.data.levels import Bins
from ame_sql.data.raw import RawColumn, RawUnits, values_of
from ame_sql.data.sample import Arrays, Floats, Sample, Values, download, draw_cuts, in_runs, upload
from ame_sql.db.database import Database
from ame_sql.db.values import Sql, Table, nested
from ame_sql.errors import InputError, listing
from ame_sql.models.features import Features, count_features
from ame_sql.models.flexible import Predictor, outcome_model, propensity_model
from ame_sql.models.ridge import treated_share_terms
from ame_sql.models.terms import Term, main_terms, rows_to_fit
from ame_sql.settings.policy import Aipw
from ame_sql.threads import in_threads

log = logging.getLogger("ame_sql.progress")

SAMPLE_UNITS = 200_000  # over all arms, for the user's models
BATCH_NUMBERS = 5_000_000
_SAMPLE_NUMBERS = 20_000_000
_DEFAULT_UNITS = 50_000  # over all arms, for the default models
_MANY_UNITS = 20_000  # with fewer, threads slow a model down
_ROWS_AT_ONCE = 50_000  # to predict, so that they stay in the cache
_SHARE_PRIOR = 2.0  # wide, since an arm's own residuals hardly show these lines
_LEAST_TO_FIT = 10  # units of each arm, outside any fold


def cross_fit(db: Database, units: RawUnits, settings: Aipw) -> tuple[Table, list[str]]:
    """A table of `row_index` with whichever of e<arm> and mu<arm> were not given; and notes."""
    rows, columns = nested(db.sql("data/raw_usable", table=units.table)), units.columns
    assert columns.id
    features, n_arms = [feature.as_measure() for feature in units.features], len(units.arms)
    covariates = [_covariate(ordinal, feature) for ordinal, feature in enumerate(features)]
    has_own = settings.propensity_model is not None or settings.outcome_model is not None
    width = count_features(features, "covariates") if has_own else len(features)
    most = min(SAMPLE_UNITS, _SAMPLE_NUMBERS // width) // n_arms
    fits_outcomes = not settings.predictions and settings.outcome_model is None
    if fits_outcomes or not (settings.propensity or settings.propensity_model is not None):
        usual = rows_to_fit(covariates, _DEFAULT_UNITS // n_arms)
        most = min(most, usual) if has_own else usual
    values = {"rows": rows, "features": features, "units": units}
    drawn = download(db, "data/raw_sample", cuts=draw_cuts(columns.id, units.sizes, most), **values)
    sample = _sample(features, drawn)
    shares = []
    for term in main_terms(covariates, sample) if fits_outcomes else ():
        if term.is_random:
            shares += _shares(db, rows, features[term.cells[0].ordinal], term, sample)
    # The user's models have threads of their own, and may not be safe beside each other.
    threads = 1 if has_own or len(sample) < _MANY_UNITS else settings.threads
    learner = _Learner(settings, covariates, shares, Features.of_raw(features, sample), threads)

    def batches(models: Sequence[_Models]) -> Iterator[Arrays]:
        step = BATCH_NUMBERS // (width + 2 * n_arms)
        everyone = db.sql("data/raw_sample", cuts=None, **values)
        starts = range(0, units.table.rows, step)
        for done, found in enumerate(in_runs(db, everyone, "row_index", starts)):
            log.info("Scoring the units", extra={"share": done * step / units.table.rows})
            predicted = _predict(models, _sample(features, found), found["fold"], threads)
            yield {"row_index": found["row_index"], **predicted}

    with threadpool_limits(1 if len(sample) < _MANY_UNITS else settings.threads, "openmp"):
        fitted = upload(db, batches(_fit(units, learner, sample, drawn)))

    notes = []
    if max(units.sizes) > most:
        notes.append(f"The models were fitted on a seeded sample of {len(sample):,} units.")
    if gappy := [feature.name for feature in features if feature.has_nulls]:
        notes.append(f"The models mark the NULLs of {listing(gappy, 10)} with indicators.")
    return fitted, notes


def _covariate(ordinal: int, feature: RawColumn) -> Covariate:
    bins = None if feature.is_category else Bins([], feature.column.is_time, 0)
    return Covariate(feature.name, feature.values or [1], feature.has_nulls, 1.0, bins, ordinal)


def _sample(features: Sequence[RawColumn], found: Arrays) -> Sample:
    values = values_of(features, found)
    treated, clusters = found["arm"] > 0, found.get("cluster_id")
    return Sample(values.codes, values.raw, treated, found["y"], [], None, clusters=clusters)


def _shares(db: Database, rows: Sql, feature: RawColumn, term: Term, sample: Sample) -> list[Term]:
    """The outcome model's lines in how often each level of a many-level covariate is in each arm.

    They count the arms of the whole table, though no outcome. A unit's own arm says something of
    its level that the other folds do not, and a model without that would stay confounded.
    """
    found = download(db, "aipw/levels", rows=rows, feature=feature)
    levels = replace(term.cells[0], ordinal=0).of(
        Values.of([found["level"]], [feature.is_category])
    )
    counts = np.zeros((found["arm"].max() + 1, term.size))
    np.add.at(counts, (found["arm"], levels), found["n"])
    total = counts.sum(axis=0)
    lines = [line for own in counts[1:] for line in treated_share_terms(term, total, own, sample)]
    return [replace(line, prior=_SHARE_PRIOR) for line in lines]


@dataclass(frozen=True)
class _Learner:
    """Fits the default models, or the user's."""

    settings: Aipw
    covariates: Sequence[Covariate]
    shares: Sequence[Term]
    features: Features  # of the user's models
    threads: int | None  # for the folds

    def matrix(self, rows: Sample) -> Floats:
        return self.features.matrix(rows, as_given=True)

    def propensity(self, sample: Sample, arms: Floats, shift: Floats) -> Predictor:
        settings = self.settings
        if settings.propensity_model is None:
            fitted = propensity_model(self.covariates, sample, arms)
        else:
            from ame_sql.models.estimators import fresh_copy, running

            with running("propensity_model"):
                model = fresh_copy(settings.propensity_model, settings.seed)
                model.fit(self.matrix(sample), arms)

            def fitted(rows: Sample, /) -> Floats:
                return _checked("propensity_model", model.predict_proba, self.matrix(rows)).T

        def predict(rows: Sample) -> Floats:
            chances = fitted(rows) * shift[:, None]
            return np.asarray(chances / chances.sum(axis=0))

        return predict

    def outcomes(self, samples: Sequence[Sample], is_binary: bool) -> Predictor:
        if self.settings.outcome_model is not None:
            models = [self._own_outcome(own, is_binary) for own in samples]
            return lambda rows: np.array([model(rows) for model in models])
        fitted = outcome_model(self.covariates, samples, self.shares)
        return (lambda rows: np.clip(fitted(rows), 0, 1)) if is_binary else fitted

    def _own_outcome(self, sample: Sample, is_binary: bool) -> Predictor:
        from sklearn.base import is_classifier

        from ame_sql.models.estimators import fresh_copy, running

        if not np.ptp(sample.y):
            return lambda rows: np.full(len(rows), sample.y[0])
        with running("outcome_model"):
            model = fresh_copy(self.settings.outcome_model, self.settings.seed)
            classifies = is_classifier(model)
            if classifies and not (is_binary and hasattr(model, "predict_proba")):
                raise InputError(
                    "outcome_model is a classifier, which needs a binary outcome and "
                    "predict_proba. Give a regressor."
                )
            model.fit(self.matrix(sample), sample.y)
        if classifies:
            return lambda r: _checked("outcome_model", model.predict_proba, self.matrix(r))[:, 1]
        return lambda r: _checked("outcome_model", model.predict, self.matrix(r)).ravel()


_Models = dict[str, Predictor]  # one fold's, by the prefix of their columns


def _predict(
    models: Sequence[_Models], sample: Sample, folds: Floats, threads: int | None
) -> Arrays:
    def predict(run: tuple[int, Floats]) -> dict[str, Floats]:
        own, fitted = sample[run[1]], models[run[0]].items()
        return {f"{name}{arm}": v for name, model in fitted for arm, v in enumerate(model(own))}

    runs = [
        (fold, rows)
        for fold in range(len(models))
        if len(own := np.flatnonzero(folds == fold))
        for rows in np.array_split(own, 1 + len(own) // _ROWS_AT_ONCE)
    ]
    columns = defaultdict[str, Floats](lambda: np.empty(len(sample)))
    for (_, rows), predicted in zip(runs, in_threads(predict, runs, threads), strict=True):
        for name, values in predicted.items():
            columns[name][rows] = values
    return columns


def _fit(units: RawUnits, learner: _Learner, sample: Sample, drawn: Arrays) -> list[_Models]:
    """Each fold's models. Propensities come first, so that no left-out outcome is learned from."""
    settings, arms, n_arms = learner.settings, drawn["arm"], len(units.arms)
    outside = [drawn["fold"] != fold for fold in range(settings.folds)]
    # Arms that were sampled at different rates have their odds shifted by the rates' ratio.
    shift = np.array(units.sizes) / np.bincount(arms)
    models: list[_Models] = [{} for _ in outside]

    def fit(prefix: str, model: Callable[[Floats], Predictor], done: float) -> None:
        log.info("Fitting the models", extra={"share": done})
        for fold, fitted in enumerate(in_threads(model, outside, learner.threads)):
            log.info("Fitting the models", extra={"share": done + (fold + 1) / settings.folds / 2})
            models[fold][prefix] = fitted

    for rows in outside:
        counts = np.bincount(arms[rows], minlength=n_arms)
        if counts.min() < _LEAST_TO_FIT:
            raise InputError(
                f"The arm {units.arms[int(counts.argmin())]!r} of {settings.treatment!r} has only "
                f"{counts.min()} unit(s) outside one of the folds, and a model needs "
                f"{_LEAST_TO_FIT}. Use more folds, merge or leave out that arm, or match instead."
            )
    if not settings.propensity:
        fit("e", lambda rows: learner.propensity(sample[rows], arms[rows], shift), 0)
    if settings.predictions:
        return models

    kept, is_binary = np.ones(len(sample), dtype=bool), units.is_binary
    if settings.overlap in ("trim", "withhold"):
        chances = drawn if settings.propensity else _predict(models, sample, drawn["fold"], 1)
        floors = enumerate(settings.floors(units.sizes))
        is_open = np.array([chances[f"e{arm}"] >= floor for arm, floor in floors])
        # A unit counts if it is in some comparison of its own arm with another.
        needed = n_arms if settings.overlap == "trim" else 2
        kept = is_open[arms, np.arange(len(arms))] & (is_open.sum(axis=0) >= needed)
        is_binary = bool(np.isin(sample.y[kept], (0, 1)).all())

    def outcomes(rows: Floats) -> Predictor:
        by_arm = [sample[rows & kept & (arms == arm)] for arm in range(n_arms)]
        if min(map(len, by_arm)) < _LEAST_TO_FIT:
            raise InputError(
                f"The arms do not overlap: {kept.sum():,} of {len(kept):,} unit(s) could be in "
                "either, too few of some arm to fit a model on. Look for a covariate that gives "
                "away the treatment, or for a very rare arm lower min_propensity."
            )
        return learner.outcomes(by_arm, is_binary)

    fit("mu", outcomes, 0.5)
    return models


def _checked(option: str, predict: Any, matrix: Floats) -> Floats:
    from ame_sql.models.estimators import running

    with running(option):
        predicted = np.asarray(predict(matrix), dtype=float)
    if not np.isfinite(predicted).all():
        raise InputError(f"The model given as {option} predicted NaN or infinity.")
    return predicted
