"""Propensities and predicted outcomes, each from models that never saw the unit's fold.

The models are fitted on a bounded sample of each arm, and every unit is then scored in batches.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from threadpoolctl import threadpool_limits

from ame_sql.data.raw import RawUnits, describe, values_of
from ame_sql.data.sample import Arrays, Floats, download, draw_cuts, in_runs, upload
from ame_sql.db.database import Database
from ame_sql.db.values import Table, nested
from ame_sql.errors import InputError, listing
from ame_sql.models.boosting import MANY_UNITS, Predictor, outcome_model, propensity_model
from ame_sql.models.estimators import fresh_copy, running
from ame_sql.models.features import Features, count_features
from ame_sql.settings.policy import Aipw

log = logging.getLogger("ame_sql.progress")

SAMPLE_UNITS = 200_000  # over all arms
BATCH_NUMBERS = 5_000_000
_SAMPLE_NUMBERS = 20_000_000
_LEAST_TO_FIT = 10  # units of each arm, outside any fold


@dataclass(frozen=True)
class _Models:
    """One fold's models."""

    propensity: Predictor | None
    outcomes: Sequence[Predictor]

    def predict(self, matrix: Floats) -> dict[str, Floats]:
        chances: Any = self.propensity(matrix).T if self.propensity else []
        return {f"e{arm}": chance for arm, chance in enumerate(chances)} | {
            f"mu{arm}": outcome(matrix) for arm, outcome in enumerate(self.outcomes)
        }


def cross_fit(db: Database, units: RawUnits, settings: Aipw) -> tuple[Table, list[str]]:
    """A table of `row_index` with whichever of e<arm> and mu<arm> were not given; and notes."""
    rows, columns = nested(db.sql("data/raw_usable", table=units.table)), units.columns
    assert columns.id
    features = [f.as_measure() for f in describe(db, rows, columns.covariates, columns.categorical)]
    width = count_features(features, "covariates")
    most = min(SAMPLE_UNITS, _SAMPLE_NUMBERS // width) // len(units.arms)
    values = {"rows": rows, "features": features, "units": units}
    sample = download(
        db, "data/raw_sample", cuts=draw_cuts(columns.id, units.sizes, most), **values
    )
    sampled = values_of(features, sample)
    terms = Features.of_raw(features, sampled)
    matrix = terms.matrix(sampled, as_given=True)

    def batches(models: Sequence[_Models]) -> Iterator[Arrays]:
        step = BATCH_NUMBERS // (width + 2 * len(units.arms))
        everyone = db.sql("data/raw_sample", cuts=None, **values)
        starts = range(0, units.table.rows, step)
        for done, found in enumerate(in_runs(db, everyone, "row_index", starts)):
            log.info("Scoring the units", extra={"share": done * step / units.table.rows})
            batch = terms.matrix(values_of(features, found), as_given=True)
            yield {"row_index": found["row_index"], **_predict(models, batch, found["fold"])}

    with threadpool_limits(1 if len(matrix) < MANY_UNITS else settings.threads):
        fitted = upload(db, batches(_fit(units, settings, matrix, sample)))

    notes = []
    if max(units.sizes) > most:
        notes.append(f"The models were fitted on a seeded sample of {len(matrix):,} units.")
    if gappy := [feature.name for feature in features if feature.has_nulls]:
        notes.append(f"The models mark the NULLs of {listing(gappy, 10)} with indicators.")
    return fitted, notes


def _predict(models: Sequence[_Models], matrix: Floats, folds: Floats) -> Arrays:
    columns: dict[str, Floats] = {}
    for fold in np.unique(folds):
        rows = folds == fold
        for name, values in models[fold].predict(matrix[rows]).items():
            columns.setdefault(name, np.empty(len(matrix)))[rows] = values
    return columns


def _fit(units: RawUnits, settings: Aipw, matrix: Floats, sample: Arrays) -> list[_Models]:
    """Each fold's models. Propensities come first, so that no trimmed outcome is learned from."""
    arms, y, n_arms = sample["arm"], sample["y"], len(units.arms)
    outside = [sample["fold"] != fold for fold in range(settings.folds)]
    # Arms that were sampled at different rates have their odds shifted by the rates' ratio.
    shift = np.array(units.sizes) / np.bincount(arms)
    models = []
    for fold, rows in enumerate(outside):
        log.info("Fitting the models", extra={"share": fold / settings.folds / 2})
        counts = np.bincount(arms[rows], minlength=n_arms)
        if counts.min() < _LEAST_TO_FIT:
            raise InputError(
                f"The arm {units.arms[int(counts.argmin())]!r} of {settings.treatment!r} has only "
                f"{counts.min()} unit(s) outside one of the folds, and a model needs "
                f"{_LEAST_TO_FIT}. Use more folds, merge or leave out that arm, or match instead."
            )
        fit = not settings.propensity and _propensity(settings, matrix[rows], arms[rows], shift)
        models.append(_Models(fit or None, []))
    if settings.predictions:
        return models

    kept, is_binary = np.ones(len(y), dtype=bool), units.is_binary
    if settings.overlap == "trim":
        chances = sample if settings.propensity else _predict(models, matrix, sample["fold"])
        lowest = np.min([chances[f"e{arm}"] for arm in range(n_arms)], axis=0)
        kept = lowest >= settings.min_propensity
        is_binary = bool(np.isin(y[kept], (0, 1)).all())
    for fold, rows in enumerate(outside):
        log.info("Fitting the models", extra={"share": 0.5 + fold / settings.folds / 2})
        by_arm = [rows & kept & (arms == arm) for arm in range(n_arms)]
        if min(map(np.count_nonzero, by_arm)) < _LEAST_TO_FIT:
            raise InputError(
                f"The arms do not overlap: trimming leaves {kept.sum():,} of {len(y):,} unit(s), "
                "too few of some arm to fit a model on. Look for a covariate that gives away the "
                "treatment, or for a very rare arm lower min_propensity."
            )
        outcomes = [_outcome(settings, matrix[own], y[own], is_binary) for own in by_arm]
        models[fold] = replace(models[fold], outcomes=outcomes)
    return models


def _propensity(settings: Aipw, matrix: Floats, arms: Floats, shift: Floats) -> Predictor:
    if settings.propensity_model is None:
        fitted = propensity_model(matrix, arms, settings.seed)
    else:
        with running("propensity_model"):
            model = fresh_copy(settings.propensity_model, settings.seed)
            model.fit(matrix, arms)
        fitted = model.predict_proba

    def predict(rows: Floats) -> Floats:
        chances = _checked("propensity_model", fitted, rows) * shift
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    return predict


def _outcome(settings: Aipw, matrix: Floats, y: Floats, is_binary: bool) -> Predictor:
    if not np.ptp(y):
        return lambda rows: np.full(len(rows), y[0])
    if settings.outcome_model is None:
        boosted = outcome_model(matrix, y, settings.seed)
        bounds = (0, 1) if is_binary else (-np.inf, np.inf)
        return lambda rows: np.clip(boosted(rows), *bounds)

    with running("outcome_model"):
        model = fresh_copy(settings.outcome_model, settings.seed)
        classifies = is_classifier(model)
        if classifies and not (is_binary and hasattr(model, "predict_proba")):
            raise InputError(
                "outcome_model is a classifier, which needs a binary outcome and predict_proba. "
                "Give a regressor."
            )
        model.fit(matrix, y)
    if classifies:
        return lambda rows: _checked("outcome_model", model.predict_proba, rows)[:, 1]
    return lambda rows: _checked("outcome_model", model.predict, rows).ravel()


def _checked(option: str, predict: Predictor, matrix: Floats) -> Floats:
    with running(option):
        predicted = np.asarray(predict(matrix), dtype=float)
    if not np.isfinite(predicted).all():
        raise InputError(f"The model given as {option} predicted NaN or infinity.")
    return predicted
