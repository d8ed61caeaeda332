"""Strata of the propensity score, which FLAME and DAME never drop.

PE comes from an additive model, so it can miss a covariate that confounds only together with
others, or only weakly. Groups that agree on the propensity stay balanced on those too. The score
is fitted on just the covariates that bear on the outcome, since any other would split the groups
for nothing.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ame_sql.data.sample import Floats, Sample, sample_of
from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.db.values import free_names
from ame_sql.design.design import TARGETS, Strata
from ame_sql.models.interactions import fit_with_products
from ame_sql.models.propensity import Propensity
from ame_sql.models.ridge import fit_linear
from ame_sql.models.terms import main_terms
from ame_sql.settings import Flame

_ROWS_PER_ARM = 15_000
_QUANTILES = (0.02, *np.linspace(0.1, 0.9, 9), 0.98)
_LEAST_UNITS = 25  # of the estimand's, between two cuts
_LEAST_WIDTH = 0.1  # of a stratum, in log odds
_BEARS_ON_OUTCOME, _BEARS_ON_TREATMENT = 0.01, 0.001  # levels of Wald's test
_MOST_CLASSES = 5
_FEW_LEVELS = 6


class Stratified(NamedTuple):
    units: Units
    strata: Strata | None


def stratify(
    db: Database, units: Units, holdout: Sample | None, safe: Collection[str], settings: Flame
) -> Stratified:
    """`safe` covariates will be matched exactly whatever happens, so they need no strata."""
    is_published = settings.pe_scale is not None or settings.weights is not None
    book, is_auto = units.book, settings.stratify == "auto"
    if not settings.stratify or (is_auto and (is_published or {*safe} >= {*book.names})):
        return Stratified(units, None)
    covariates = book.covariates
    if units.columns.cluster:  # a score on what clusters share would tell each from the rest
        shared = sample_of(db, units, _ROWS_PER_ARM).cluster_level()
        if not (covariates := book.where(lambda c: c.ordinal not in shared)):
            return Stratified(units, None)
    propensity = Propensity.of(db, units, covariates, _ROWS_PER_ARM)

    def is_needed() -> bool:
        drivers = (book.covariates[at] for at in propensity.fit.relevant(_BEARS_ON_TREATMENT))
        at_risk = [covariate for covariate in drivers if covariate.name not in safe]
        # Strata on one plain category would only forbid dropping it, and the correction has its
        # every level.
        is_plain = len(at_risk) == 1 and not propensity.products
        is_plain = is_plain and not at_risk[0].bins and len(at_risk[0].labels) <= _FEW_LEVELS
        return not is_auto or (bool(at_risk) and not is_plain)

    if not is_needed():
        return Stratified(units, None)
    # The holdout is small, so a product that drives the treatment gets the benefit of the doubt.
    relevant = _relevant(units, holdout, settings).union(*(t.ordinals for t in propensity.products))
    relevant &= {covariate.ordinal for covariate in covariates}
    propensity = propensity.restricted_to(relevant)
    score, sample = propensity.log_odds, propensity.sample
    is_target = np.take(TARGETS[settings.estimand], sample.treated.astype(int)) == 1
    if not is_needed() or not (cuts := _cuts(score.predict(sample[is_target]))):
        return Stratified(units, None)

    names = [book.covariates[ordinal].name for ordinal in sorted(relevant)]
    strata = Strata(score.formula(book), cuts, names)
    book = book.with_strata(free_names(["propensity_stratum"], book.names)[0], len(cuts) + 1)
    columns = [column.name for column in db.columns(units.table)]
    table = db.create("ame/strata", table=units.table, columns=columns, strata=strata, book=book)
    db.discard(units.table)
    return Stratified(replace(units, table=table, book=book), strata)


def _relevant(units: Units, holdout: Sample | None, settings: Flame) -> frozenset[int]:
    """The covariates that bear on any outcome in an arm that stands in for the other."""
    covariates, relevant = units.book.covariates, frozenset[int]()
    if holdout is None:
        return frozenset(c.ordinal for c in covariates)
    for arm, is_compared in zip(holdout.arms(), TARGETS[settings.estimand][::-1], strict=True):
        weights = np.ones(len(arm))
        series = [y for own in arm.by_outcome(units.further) for y in own.targets.T[:_MOST_CLASSES]]
        for y in series * is_compared:
            fit = partial(fit_linear, y=y, weights=weights)
            found, _ = fit_with_products(fit, main_terms(covariates, arm), covariates, arm, weights)
            relevant |= found.relevant(_BEARS_ON_OUTCOME)
    return relevant


def _cuts(scores: Floats) -> list[float]:
    """Each lies just below a score, off the grid of scores, so that rounding moves no unit."""
    scores, cuts, last = np.sort(scores), list[float](), 0
    for share in _QUANTILES:
        cut = (
            float(np.floor(scores[int(share * (len(scores) - 1))] * 1e4 - 0.1) + 1 / 3) / 1e4 - 1e-4
        )
        below = int(np.searchsorted(scores, cut))
        is_apart = not cuts or cut - cuts[-1] >= _LEAST_WIDTH
        if is_apart and min(below - last, len(scores) - below) >= _LEAST_UNITS * bool(
            cuts or below
        ):
            cuts, last = [*cuts, cut], below
    return cuts
