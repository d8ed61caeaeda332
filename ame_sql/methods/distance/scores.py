"""Each unit's score: from a logistic regression, a classifier, or the user's own column."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ame_sql.data.sample import Arrays, in_batches, upload
from ame_sql.data.units import Arms, Units
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Sql
from ame_sql.errors import InputError, listing
from ame_sql.methods.recoding import as_formula
from ame_sql.models.features import Terms
from ame_sql.models.logistic import fit_logistic
from ame_sql.models.propensity import Propensity
from ame_sql.models.terms import Formula
from ame_sql.settings import Distance

log = logging.getLogger("ame_sql.progress")

_ROWS_PER_ARM = 40_000
_ROUNDING = 1e-12  # of a score whose terms are summed in another order


@dataclass(frozen=True)
class Scores:
    """`units` is the units' table with `ordinal`, `is_usable`, `is_trimmed`, `score` (as it is
    stored) and `position` (the score on the scale of the distance)."""

    units: Sql
    sizes: Arms  # within common support, if trimmed
    sd: float = 0.0  # of their positions
    notes: list[str] = field(default_factory=list)
    details: Record = field(default_factory=dict)
    logit: Formula | None = None  # unless it is the user's column or classifier


def unscored(db: Database, units: Units) -> Scores:
    return Scores(db.sql("distance/scored", units=units, origin=None, support=None), units.usable)


def score_units(db: Database, units: Units, terms: Terms | None, settings: Distance) -> Scores:
    """`terms` are those of a linear model or a classifier, if they have been made."""
    log.info("Scoring the units")
    values: Record = {"units": units, "on_probability": settings.distance == "probability"}
    notes, details, logit = [], dict[str, Any](), None
    if settings.score:
        values |= {"origin": "column", "column": _score_column(units)}
    elif settings.propensity_model is None:
        book, listed = units.book, units.columns.listed
        fitted = Propensity.of(db, units, book.where(lambda c: c.name in listed), _ROWS_PER_ARM)
        logit = fitted.log_odds.formula(book)
        values |= {"origin": "flexible", "logit": logit}
        details["propensity"] = list(fitted.coefficients(book))
    elif settings.propensity_model != "linear":
        terms = terms or Terms.of(db, units)
        logits = upload(db, _predictions(db, units, terms, settings))
        values |= {"origin": "table", "logits": logits}
    else:
        terms = terms or Terms.of(db, units)
        fit = fit_logistic(db, units, terms)
        values |= {"origin": "formula", "logit": fit.score}
        logit = as_formula(fit.score, units.book)
        details["propensity"] = fit.coefficients
        if fit.aliased:
            notes.append(
                f"Left out of the propensity model as collinear: {listing(fit.aliased, 10)}."
            )
        if fit.is_penalised:
            if apart := terms.without_overlap():
                notes.append(f"No overlap on {listing(apart, 10)}: the arms' ranges do not meet.")
            notes.append(
                "Some covariate values occur in only one arm (separation), so the propensity "
                "model is lightly penalised. Check the overlap; trim leaves such units out."
            )

    def spread(support: tuple[float, float] | None) -> tuple[Sql, Record]:
        scored = db.sql("distance/scored", support=support, **values)
        return scored, db.record("distance/spread", scored=scored, is_fitted=not settings.score)

    scored, found = spread(None)
    _check_scored(found, settings)
    details["log_likelihood"] = found["log_likelihood"]
    if settings.trim:
        details["support"] = max(found["low0"], found["low1"]), min(found["high0"], found["high1"])
        scored, found = spread(details["support"])
    sd = float(f"{found['sd'] or 0:.12g}")  # its last digits depend on the order of the rows
    scores = Scores(scored, Arms(found["n0"], found["n1"]), sd, notes, details, logit)
    if trimmed := units.usable.less(scores.sizes) if settings.trim else None:
        note = f"{trimmed.treated:,} treated and {trimmed.control:,} control unit(s) were trimmed."
        scores = replace(scores, notes=[*notes, note], details=details | {"trimmed": trimmed})
    return scores


def rescored(
    db: Database,
    units: Units,
    logit: Formula | None,
    support: Sequence[float] | None,
    settings: Distance,
) -> Sql:
    """As `Scores.units`, by an earlier run's model and common support."""
    values: Record = {"units": units, "on_probability": settings.distance == "probability"}
    if logit:
        values |= {"origin": "flexible", "logit": logit}
        support = support and (support[0] - _ROUNDING, support[1] + _ROUNDING)
    else:
        values |= {"origin": "column", "column": _score_column(units)}
        scored = db.sql("distance/scored", support=None, **values)
        _check_scored(db.record("distance/spread", scored=scored, is_fitted=False), settings)
    return db.sql("distance/scored", support=support, **values)


def _check_scored(spread: Record, settings: Distance) -> None:
    if spread["n_unscored"]:
        raise InputError(
            f"The score {settings.score!r} is NULL, NaN or infinite in {spread['n_unscored']:,} "
            "row(s). Give every unit a score, or leave those rows out in a query."
        )


def _score_column(units: Units) -> Column:
    column = units.columns.extras["score"]
    if not column.is_number:
        raise InputError(f"score: {column.name!r} is not a number column. Cast it to one.")
    return replace(column, ref=Name("given_score"))


def _predictions(db: Database, units: Units, terms: Terms, settings: Distance) -> Iterator[Arrays]:
    from ame_sql.models.estimators import fresh_copy, running

    sample, model = terms.sample, fresh_copy(settings.propensity_model, settings.seed)
    with running("propensity_model"):
        model.fit(terms.features.matrix(sample), sample.treated.astype(int))
    # The arms were sampled at different rates, which shifts the odds by their ratio.
    control, treated = np.array(units.usable) / sample.sizes
    for found, batch in in_batches(db, units, len(terms.features)):
        with running("propensity_model"):
            chance = np.clip(
                model.predict_proba(terms.features.matrix(batch))[:, 1], 1e-9, 1 - 1e-9
            )
        if np.isnan(chance).any():
            raise InputError("The model given as propensity_model predicted NaN.")
        logit = np.log(chance / (1 - chance) * treated / control)
        yield {"scored_ordinal": found["ordinal"], "logit": np.round(logit * 2**32) / 2**32}
