"""The survival analysis of a match."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ame_sql.data.responses import truth_of
from ame_sql.data.sample import Floats
from ame_sql.db.values import Record
from ame_sql.design.balance import imbalance_of, worst_imbalance
from ame_sql.design.profiles import Variable, weighted_rows
from ame_sql.errors import InputError, listing
from ame_sql.inference import clusters, survival
from ame_sql.inference.sets import Sets
from ame_sql.settings.inference import TimeToEvent

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Survival:
    hazard_ratio: float  # marginal
    curves: pd.DataFrame
    models: pd.DataFrame  # marginal, then stratified
    log_rank: pd.DataFrame  # robust, then stratified and ordinary where the design allows
    n_units: int
    n_events: int
    notes: Sequence[str]

    def __str__(self) -> str:
        lines = [f"{self.n_events:,} events among {self.n_units:,} matched units."]
        lines += [
            f"The {fit.model} hazard ratio is {fit.hazard_ratio:.3g} (95% interval "
            f"{fit.ci_low:.3g} to {fit.ci_high:.3g})."
            for fit in self.models.itertuples()
        ]
        tests = (f"{row.test} p = {row.p_value:.3g}" for row in self.log_rank.itertuples())
        return "\n".join([*lines, f"Log-rank tests: {', '.join(tests)}.", *self.notes])

    __repr__ = __str__


def analyse(sets: Sets, variables: Sequence[Variable], options: TimeToEvent) -> Survival:
    import pandas as pd

    rows = weighted_rows(sets.db, sets.units, variables, with_outcome=False)
    data = (
        checked_times(variables[0], rows["v0"]),
        checked_events(variables[1], rows["v1"]),
        rows["treated"],
    )
    group, weight = rows["group_id"], rows["weight"]
    by, notes = clusters.choose(group, weight, sets.is_overlapping)
    cluster = clusters.numbered(group) if by == "group" else np.arange(len(group))
    notes += clusters.warnings(cluster, weight) + _imbalance(sets)

    fits = {"marginal": survival.marginal_cox(*data, weight, cluster, ties=options.ties)}
    tests = {"robust": survival.robust_log_rank(*data, weight, cluster)}
    if sets.is_overlapping:
        notes.append("There is no stratified model or test: match without replacement for those.")
    else:
        tests["stratified"] = survival.log_rank(*data, group)
        try:
            fits["stratified"] = survival.stratified_cox(*data, group, ties=options.ties)
        except InputError:
            notes.append("Within groups, only one arm has events first: no stratified model fits.")
    if sets.has_even_weights:
        tests["ordinary"] = survival.log_rank(*data)
    return Survival(
        fits["marginal"].hazard_ratio,
        survival.kaplan_meier(*data, weight, interval=options.interval, times=options.times),
        pd.DataFrame(_model(name, fit) for name, fit in fits.items()),
        pd.DataFrame(
            {"test": name, "statistic": value, "p_value": math.erfc(math.sqrt(value / 2))}
            for name, value in tests.items()
        ),
        len(group),
        int(data[1].sum()),
        notes,
    )


def _imbalance(sets: Sets) -> list[str]:
    worst = worst_imbalance(sets.balance)
    if not worst or worst["verdict"] != "serious":
        return []
    return [
        f"The arms still differ on {worst['covariate']!r} by {imbalance_of(worst):.2f} "
        "standard deviations, and nothing here corrects for that. Match more closely."
    ]


def _model(name: str, fit: survival.CoxFit) -> Record:
    low, high = fit.interval
    shown = {"hazard_ratio": fit.hazard_ratio, "ci_low": low, "ci_high": high}
    return {"model": name, **shown, "p_value": fit.p_value, **fit._asdict()}


def checked_times(variable: Variable, values: Floats) -> Floats:
    column, bins = variable.column, variable.covariate and variable.covariate.bins
    if variable.labels is not None or (column and column.is_time) or (bins and bins.is_time):
        raise InputError(
            f"time: {variable.name!r} is not a number. Give the length of follow-up, such as the "
            "days between two dates."
        )
    if bad := np.count_nonzero(~(values >= 0)):
        raise InputError(
            f"time: {variable.name!r} is missing, infinite or negative for {bad:,} matched "
            "unit(s). Where there was no event, give the time to the end of follow-up."
        )
    return values


def checked_events(variable: Variable, values: Floats) -> Floats:
    if missing := np.count_nonzero(np.isnan(values)):
        raise InputError(
            f"event: {variable.name!r} is missing for {missing:,} matched unit(s). "
            "Give 0 where no event was seen."
        )
    distinct, place = np.unique(values, return_inverse=True)
    labels = distinct.tolist()
    if variable.labels is not None:
        labels = [variable.labels[int(code) - 1] for code in labels]
    truths = [truth_of(label) for label in labels[:100]]
    if len(labels) > 100 or None in truths:
        raise InputError(
            f"event: {variable.name!r} holds {listing(labels)}. Give a boolean, 0/1 or yes/no "
            "column that is true where the event was seen."
        )
    return np.array(truths, dtype=float)[place]
