"""The survival analysis of a match."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ame_sql.data.responses import truth_of
from ame_sql.data.sample import Floats
from ame_sql.db.values import Record
from ame_sql.design.balance import imbalance_of, worst_imbalance
from ame_sql.design.profiles import Variable, weighted_rows
from ame_sql.errors import InputError, listing
from ame_sql.inference.sets import Sets, choose_clusters, cluster_notes, cluster_numbers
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
    by, notes = choose_clusters(group, weight, sets.is_overlapping)
    cluster = cluster_numbers(group) if by == "group" else np.arange(len(group))
    notes += cluster_notes(cluster, weight) + _imbalance(sets)

    fits = {"marginal": marginal_cox(*data, weight, cluster, ties=options.ties)}
    tests = {"robust": robust_log_rank(*data, weight, cluster)}
    if sets.is_overlapping:
        notes.append("There is no stratified model or test: match without replacement for those.")
    else:
        tests["stratified"] = log_rank(*data, group)
        try:
            fits["stratified"] = stratified_cox(*data, group, ties=options.ties)
        except InputError:
            notes.append("Within groups, only one arm has events first: no stratified model fits.")
    if sets.has_even_weights:
        tests["ordinary"] = log_rank(*data)
    return Survival(
        fits["marginal"].hazard_ratio,
        kaplan_meier(*data, weight, interval=options.interval, times=options.times),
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


def _model(name: str, fit: CoxFit) -> Record:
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
    distinct, ordinal = np.unique(values, return_inverse=True)
    labels = distinct.tolist()
    if variable.labels is not None:
        labels = [variable.labels[int(code) - 1] for code in labels]
    truths = [truth_of(label) for label in labels[:100]]
    if len(labels) > 100 or None in truths:
        raise InputError(
            f"event: {variable.name!r} holds {listing(labels)}. Give a boolean, 0/1 or yes/no "
            "column that is true where the event was seen."
        )
    return np.array(truths, dtype=float)[ordinal]


# Kaplan-Meier curves, Cox models and log-rank tests of one binary treatment, on plain arrays.
#
# With one binary covariate the partial likelihood depends only on each arm's totals at each time,
# so a fit costs one sort. The conventions are those of R's `survival`.


Z = 1.959963984540054  # the normal's 97.5th percentile


class CoxFit(NamedTuple):
    coefficient: float
    std_error: float  # robust for the marginal model
    model_std_error: float
    log_likelihood: float

    @property
    def hazard_ratio(self) -> float:
        return math.exp(self.coefficient)

    @property
    def interval(self) -> tuple[float, float]:
        """Of the hazard ratio, at 95%."""
        margin = Z * self.std_error
        return math.exp(self.coefficient - margin), math.exp(self.coefficient + margin)

    @property
    def p_value(self) -> float:
        if not self.std_error:
            return float(not self.coefficient)
        return math.erfc(abs(self.coefficient) / self.std_error / math.sqrt(2))


def kaplan_meier(
    time: ArrayLike,
    event: ArrayLike,
    treated: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    interval: str = "log",
    times: ArrayLike | None = None,
) -> pd.DataFrame:
    """Each arm's curve from time 0, or at `times`: treated, time, survival, ci_low, ci_high,
    at_risk (in units) and std_error. Past an arm's last time its survival is unknown."""
    import pandas as pd

    t, died, arm, w = _arrays(time, event, treated, weight)
    parts = []
    for is_treated in (False, True):
        rows = (arm == is_treated) & (w > 0)
        curve = _curve(t[rows], died[rows], w[rows], interval, times)
        parts.append(pd.DataFrame({"treated": is_treated, **curve}))
    return pd.concat(parts, ignore_index=True)


def marginal_cox(
    time: ArrayLike,
    event: ArrayLike,
    treated: ArrayLike,
    weight: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    *,
    ties: str = "efron",
) -> CoxFit:
    """The weighted fit. Its error is robust, by `cluster` or else by unit."""
    risk = _RiskSets(*_arrays(time, event, treated, weight), None, ties)
    fit = risk.fit()
    spread = math.sqrt(risk.score_variance(fit.coefficient, cluster))
    return fit._replace(std_error=spread * fit.model_std_error**2)


def stratified_cox(
    time: ArrayLike, event: ArrayLike, treated: ArrayLike, group: ArrayLike, *, ties: str = "efron"
) -> CoxFit:
    """The fit with a baseline hazard for each group."""
    return _RiskSets(*_arrays(time, event, treated, None), group, ties).fit()


def log_rank(
    time: ArrayLike, event: ArrayLike, treated: ArrayLike, group: ArrayLike | None = None
) -> float:
    """The chi-square statistic, within groups if there are any."""
    risk = _RiskSets(*_arrays(time, event, treated, None), group, "breslow")
    everyone, deaths = risk.at_risk.sum(axis=0), risk.deaths.sum(axis=0)
    share = risk.at_risk[1] / everyone
    variance = deaths * share * (1 - share) @ ((everyone - deaths) / np.maximum(everyone - 1, 1))
    return _chi_square(risk.score(0), variance)


def robust_log_rank(
    time: ArrayLike,
    event: ArrayLike,
    treated: ArrayLike,
    weight: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
) -> float:
    """The chi-square of the weighted log-rank test, with its variance summed over clusters."""
    risk = _RiskSets(*_arrays(time, event, treated, weight), None, "breslow")
    return _chi_square(risk.score(0), risk.score_variance(0, cluster))


def _chi_square(score: float, variance: float) -> float:
    return float(score**2 / variance) if variance > 1e-20 else 0.0


def _arrays(
    time: ArrayLike, event: ArrayLike, treated: ArrayLike, weight: ArrayLike | None
) -> tuple[Floats, Floats, Floats, Floats]:
    t, died, arm = (np.asarray(each, dtype=float) for each in (time, event, treated))
    return t, died, arm, np.ones(len(t)) if weight is None else np.asarray(weight, dtype=float)


def _from_the_end(values: Floats) -> Floats:
    return np.cumsum(values[::-1])[::-1]


def _curve(
    time: Floats, event: Floats, weight: Floats, interval: str, times: ArrayLike | None
) -> dict[str, Floats]:
    steps, ordinal = np.unique(np.r_[0.0, time], return_inverse=True)

    def sums(values: Floats | None) -> Floats:
        return np.bincount(ordinal[1:], values, len(steps)).astype(float)

    units, risk, squares = (_from_the_end(sums(each)) for each in (None, weight, weight**2))
    deaths = sums(weight * event)
    left = np.r_[risk[1:], 0] + sums(weight * (1 - event))
    with np.errstate(divide="ignore", invalid="ignore"):  # a curve that reaches 0 has no limits
        survival = np.cumprod(np.where(deaths > 0, left / risk, 1))
        # Greenwood's formula, with the effective number at risk.
        spread = np.sqrt(np.cumsum(deaths / left * squares / risk**2))
        spread[survival == 0] = np.nan
        if interval == "log":
            low, high = survival * np.exp(-Z * spread), np.minimum(survival * np.exp(Z * spread), 1)
        else:
            power = np.exp(np.minimum(Z * spread / np.abs(np.log(survival)), 700))
            low, high = survival**power, survival ** (1 / power)
    figures = {"survival": survival, "ci_low": low, "ci_high": high, "std_error": survival * spread}
    if times is not None:
        asked = np.unique(np.asarray(times, dtype=float))
        last = np.searchsorted(steps, asked, side="right") - 1
        is_known = (asked <= steps[-1]) | (survival[-1] == 0)
        figures = {name: np.where(is_known, each[last], np.nan) for name, each in figures.items()}
        steps, units = asked, np.r_[units, 0][np.searchsorted(steps, asked)]
    error = figures.pop("std_error")
    return {"time": steps, **figures, "at_risk": units.astype(int), "std_error": error}


class _RiskSets:
    """Each arm's weight at risk and dying at each step (a time within a group), and a term of the
    partial likelihood for each event."""

    def __init__(
        self,
        time: Floats,
        event: Floats,
        treated: Floats,
        weight: Floats,
        group: ArrayLike | None,
        ties: str,
    ) -> None:
        self._event, self._treated, self._weight = event * (weight > 0), treated, weight
        steps, self._step = np.unique(time, return_inverse=True)
        ends = np.full(len(steps), len(steps))
        if group is not None:
            strata = np.unique(np.asarray(group), return_inverse=True)[1]
            keys, self._step = np.unique(strata * len(steps) + self._step, return_inverse=True)
            ends = np.searchsorted(keys // len(steps), keys // len(steps), side="right")

        arms = [weight * (1 - treated), weight * treated]
        later = np.array([np.r_[_from_the_end(np.bincount(self._step, w)), 0] for w in arms])
        self.at_risk = later[:, :-1] - later[:, ends]
        self.deaths = np.array([np.bincount(self._step, w * event) for w in arms])

        self._tied = np.bincount(self._step, self._event).astype(int)
        self._at = at = np.repeat(np.arange(len(ends)), self._tied)
        # Efron takes tied deaths to leave the risk set a fraction at a time.
        rank = np.arange(len(at)) - (np.cumsum(self._tied) - self._tied)[at]
        self._gone = rank / self._tied[at] * (ties == "efron")
        self._exposed = self.at_risk[:, at] - self._gone * self.deaths[:, at]
        self._mass = self.deaths.sum(axis=0)[at] / self._tied[at]

    def fit(self) -> CoxFit:
        from scipy.optimize import brentq

        if not all((self.deaths[arm] * self.at_risk[1 - arm]).any() for arm in (0, 1)):
            raise InputError(
                "There is no finite hazard ratio: one arm has no event while the other is at "
                "risk. Check event, or compare the share with an event by effects."
            )
        beta = float(brentq(self.score, -40, 40, xtol=1e-13))
        total, share = self._terms(beta)
        error = float(self._mass @ (share * (1 - share))) ** -0.5
        likelihood = beta * self.deaths[1].sum() - self._mass @ np.log(total)
        return CoxFit(beta, error, error, float(likelihood))

    def score(self, beta: float) -> float:
        return float(self.deaths[1].sum() - self._mass @ self._terms(beta)[1])

    def score_variance(self, beta: float, cluster: ArrayLike | None) -> float:
        """The sum of each cluster's squared score residual. There must be no groups."""
        total, share = self._terms(beta)
        hazard, x = self._mass / total, self._treated

        def by_step(values: Floats) -> Floats:
            return np.bincount(self._at, values, len(self._tied)).astype(float)

        def borne(values: Floats) -> Floats:
            spared = self._event * by_step(values * self._gone)[self._step]
            return np.asarray(np.cumsum(by_step(values))[self._step] - spared)

        expected = (by_step(share) / np.maximum(self._tied, 1))[self._step]
        residuals = self._weight * (
            self._event * (x - expected)
            - np.exp(beta * x) * (x * borne(hazard) - borne(hazard * share))
        )
        if cluster is not None:
            labels = np.unique(np.asarray(cluster), return_inverse=True)[1]
            residuals = np.bincount(labels, residuals)
        return float(residuals @ residuals)

    def _terms(self, beta: float) -> tuple[Floats, Floats]:
        """Each term's total risk, and the treated's share of it."""
        treated = self._exposed[1] * math.exp(beta)
        total = self._exposed[0] + treated
        return total, treated / total
