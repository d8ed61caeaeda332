"""Propensities and predicted outcomes, each from models that never saw the unit's fold.

The models are fitted on a bounded sample of each arm, and every unit is then scored in batches.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from threadpoolctl import threadpool_limits

from ame_sql.data.sample import Floats, draw_cuts
from ame_sql.data.transfer import Arrays, download, in_runs, upload
from ame_sql.db.database import Database
from ame_sql.db.values import Table, nested
from ame_sql.errors import InputError, listing
from ame_sql.models.boosting import MANY_UNITS, Predictor, outcome_model, propensity_model
from ame_sql.models.estimators import fresh_copy, running
from ame_sql.policy.arms import Study
from ame_sql.policy.features import describe
from ame_sql.policy.terms import Terms, count_terms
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


def cross_fit(db: Database, study: Study, settings: Aipw) -> tuple[Table, list[str]]:
    """A table of `place` with whichever of e<arm> and mu<arm> the user did not give; and notes."""
    rows, columns = nested(db.sql("policy/usable", table=study.table)), study.columns
    features = [f.as_measure() for f in describe(db, rows, columns.covariates, columns.categorical)]
    width = count_terms(features, "covariates")
    most = min(SAMPLE_UNITS, _SAMPLE_NUMBERS // width) // len(study.arms)
    values = {"rows": rows, "features": features, "id_kind": columns.id.kind}
    cuts = draw_cuts(columns.id, study.sizes, most)
    sample = download(db, "policy/coded", cuts=cuts, **values)
    terms = Terms.of(features, sample)
    matrix = terms.matrix(sample)

    def batches(models: Sequence[_Models]) -> Iterator[Arrays]:
        step = BATCH_NUMBERS // (width + 2 * len(study.arms))
        everyone = db.sql("policy/coded", cuts=None, **values)
        for done, found in enumerate(
            in_runs(db, everyone, "place", range(0, study.table.rows, step))
        ):
            log.info("Scoring the units", extra={"share": done * step / study.table.rows})
            yield _predict(models, terms.matrix(found), found)

    with threadpool_limits(1 if len(matrix) < MANY_UNITS else settings.threads):
        models = [_fit(study, settings, matrix, sample, fold) for fold in range(settings.folds)]
        fitted = upload(db, batches(models))

    notes = []
    if max(study.sizes) > most:
        notes.append(f"The models were fitted on a seeded sample of {len(matrix):,} units.")
    if gappy := [feature.name for feature in features if feature.has_nulls]:
        notes.append(f"The models mark the NULLs of {listing(gappy, 10)} with indicators.")
    return fitted, notes


def _predict(models: Sequence[_Models], matrix: Floats, found: Arrays) -> Arrays:
    columns: dict[str, Floats] = {"place": found["place"]}
    for fold in np.unique(found["fold"]):
        rows = found["fold"] == fold
        for name, values in models[fold].predict(matrix[rows]).items():
            columns.setdefault(name, np.empty(len(matrix)))[rows] = values
    return columns


def _fit(study: Study, settings: Aipw, matrix: Floats, sample: Arrays, fold: int) -> _Models:
    log.info("Fitting the models", extra={"share": fold / settings.folds})
    rows = sample["fold"] != fold
    matrix, arms, y = matrix[rows], sample["arm"][rows], sample["y"][rows]
    counts = np.bincount(arms, minlength=len(study.arms))
    if counts.min() < _LEAST_TO_FIT:
        raise InputError(
            f"The arm {study.arms[int(counts.argmin())]!r} of {settings.treatment!r} has only "
            f"{counts.min()} unit(s) outside one of the folds, and a model needs {_LEAST_TO_FIT}. "
            "Use more folds, merge or leave out that arm, or match instead."
        )
    # Arms that were sampled at different rates have their odds shifted by the rates' ratio.
    shift = np.array(study.sizes) / np.bincount(sample["arm"])
    return _Models(
        None if settings.propensity else _propensity(settings, matrix, arms, shift),
        [
            _outcome(settings, matrix[arms == arm], y[arms == arm], study.is_binary)
            for arm in range(0 if settings.predictions else len(study.arms))
        ],
    )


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
