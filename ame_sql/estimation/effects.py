"""The effect on the matched units of a design, with its standard error and each group's CATE.

Each arm gives a weighted mean outcome, sum(u y). Given the covariates and the arms, its variance is

    sum(u^2 var(y)),

to which the correction adds its own (see correction.py). This is the variance of the matched
units' own average effect, as in Abadie and Imbens's conditional estimator. Each unit's var(y)
comes from the residuals of its group; see sql/estimation/groups.sql.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ame_sql.data.responses import Outcome
from ame_sql.db.values import Record, Table
from ame_sql.design.design import TARGETS, Design
from ame_sql.design.review import Review
from ame_sql.errors import listing
from ame_sql.estimation.correction import Correction
from ame_sql.estimation.intervals import critical_value, interval

_NO_OVERLAP = (
    "The arms do not overlap: {} all but decides who is treated, even among the matched units. "
    "Any estimate would be an extrapolation, so none is given."
)
COLUMNS = {
    "estimand": str,
    "outcome_class": str,
    **dict.fromkeys(["estimate", "std_error", "ci_low", "ci_high", "p_value"], float),
    **dict.fromkeys(["unadjusted", "unadjusted_std_error", "mean_treated", "mean_control"], float),
    **dict.fromkeys(["risk_ratio", "risk_ratio_low", "risk_ratio_high"], float),
    "n_treated": int,
    "n_control": int,
    "matched_share": float,
}


@dataclass(frozen=True)
class Estimate:
    outcome: Outcome  # with the matched units' mean and variance
    effects: Mapping[int, list[Record]]  # by subgroup, for those in which any unit matched
    groups: Table | None = None  # with each one's `cate` and `cate_variance`
    correction: Correction | None = None
    withheld: str | None = None  # why there is no estimate


def estimate(
    design: Design,
    outcome: Outcome,
    *,
    estimand: str,
    adjust: bool,
    eligible: Sequence[int] | None = None,
    review: Review | None = None,
    like: Estimate | None = None,
) -> Estimate:
    """A row for each estimand, `estimand` first, and each class of the outcome.

    `matched_share` is of the `eligible` rows of each arm, or else of each subgroup's own. A design
    whose subgroups are repeats of one match takes its correction from an estimate `like` it.
    """
    db, book = design.db, design.spec.book
    if not design.groups.rows:
        return Estimate(outcome, {})
    if like:
        outcome, correction = like.outcome, like.correction
    else:
        review = review or Review.of(design, estimand)
        if not outcome.classes:
            outcome = replace(outcome, origin=review.mean, variance=review.variance)
        correction = Correction.of(review, outcome) if adjust and all(review.sample.sizes) else None
        if apart := review.separating(correction.relevant if correction else frozenset):
            return Estimate(outcome, {}, withheld=_NO_OVERLAP.format(listing(apart)))

    columns = range(len(outcome.classes) or 1)
    formulas = [[m.formula(book) for m in correction.models(c)] for c in columns if correction]
    values: Record = {"design": design, "outcome": outcome, "columns": columns}
    values["series"] = range(len(columns) * (2 if correction else 1))
    groups = db.create("estimation/groups", formulas=formulas, targets=TARGETS[estimand], **values)
    totals = db.records("estimation/totals", groups=groups, formulas=formulas, **values)
    sums = {(row["subgroup"], row["treated"]): row for row in totals}
    sizes = [] if eligible else db.records("estimation/sizes", rows=design.rows)
    counts = {(row["subgroup"], row["treated"]): row["n_rows"] for row in sizes}
    estimands = sorted(design.spec.estimands, key=lambda name: name != estimand)
    effects = {}
    for subgroup in sorted({subgroup for subgroup, _ in sums}):
        arms = _Arms(
            [sums[subgroup, arm] for arm in (0, 1)], outcome, correction, 0 if like else subgroup
        )
        effects[subgroup] = [
            row
            for name in estimands
            for row in arms.effects(name, eligible or [counts[subgroup, arm] for arm in (0, 1)])
        ]
    return Estimate(outcome, effects, groups, correction)


class _Mean(NamedTuple):
    """One arm's weighted mean outcome, less the outcome's origin."""

    value: float
    variances: Sequence[tuple[float, float]]  # independent parts, with their degrees of freedom

    @property
    def variance(self) -> float:
        return sum(variance for variance, _ in self.variances)

    def with_floor(self) -> "_Mean":
        """A share that never varied is not certain: allow one event and one non-event more, as
        Agresti and Caffo do."""
        (variance, freedom), *others = self.variances
        floor = (freedom + 2) / (freedom + 3) ** 3
        return self._replace(
            variances=[(variance if variance > 1e-6 * floor else floor, freedom), *others]
        )


@dataclass(frozen=True)
class _Arms:
    """One subgroup's sums; see sql/estimation/totals.sql."""

    sums: Sequence[Record]
    outcome: Outcome
    correction: Correction | None
    subgroup: int

    def effects(self, estimand: str, eligible: Sequence[int]) -> list[Record]:
        targets, matched = TARGETS[estimand], [int(arm["n_matched"]) for arm in self.sums]
        if not (size := targets[0] * matched[0] + targets[1] * matched[1]):
            return []
        share = size / (targets[0] * eligible[0] + targets[1] * eligible[1])
        counts = {"n_control": matched[0], "n_treated": matched[1], "matched_share": share}
        rows = [
            {
                "estimand": estimand,
                "outcome_class": label,
                **counts,
                **self._effect(targets, size, at),
            }
            for at, label in enumerate(self.outcome.classes or [None])
        ]
        return [{name: row.get(name) for name in COLUMNS} for row in rows]

    def _effect(self, targets: Sequence[int], size: int, column: int) -> Record:
        outcome = self.outcome
        rounding = 1e-13 * math.sqrt(outcome.variance or 1)

        def beyond_rounding(value: float) -> float:
            return value if abs(value) > rounding else 0.0

        means = plain = [self._mean(targets, size, column, arm, column) for arm in (0, 1)]
        is_corrected = bool(self.correction and self.correction.review.inexact)
        if self.correction:
            means = [self._corrected(targets, size, column, arm, is_corrected) for arm in (0, 1)]
        if outcome.type != "continuous":
            means, plain = ([mean.with_floor() for mean in each] for each in (means, plain))
        effect = beyond_rounding(means[1].value - means[0].value)
        risks = [mean.value + outcome.origin for mean in means]
        figures = {
            "estimate": effect,
            "unadjusted": beyond_rounding(plain[1].value - plain[0].value),
            "mean_control": risks[0],
            "mean_treated": risks[1],
        }
        if any(arm["n_without_variance"] for arm in self.sums):
            return figures  # no standard error: the only group has an arm of one unit
        error, freedom = beyond_rounding(_error(means)), _freedom(means)
        figures |= interval(effect, error, freedom)
        figures["unadjusted_std_error"] = _error(plain) if is_corrected else error
        if outcome.type != "continuous" and min(risks) > 1e-12:
            ratio = figures["risk_ratio"] = risks[1] / risks[0]
            spread = math.sqrt(sum(m.variance / p**2 for m, p in zip(means, risks, strict=True)))
            factor = math.exp(min(critical_value(freedom) * spread, 700))
            figures["risk_ratio_low"], figures["risk_ratio_high"] = ratio / factor, ratio * factor
        return figures

    def _mean(self, targets: Sequence[int], size: int, column: int, arm: int, series: int) -> _Mean:
        """The mean of an outcome column, with the variance that `series` gives it."""
        sums, a, b = self.sums[arm], targets[arm], targets[1 - arm]

        def squared(name: str) -> float:
            matched, crossed, compared = (
                sums[f"{name}_{t}"] for t in ("matched", "crossed", "squared")
            )
            return float(a * matched + 2 * a * b * crossed + b * compared) / size**2

        total = a * sums[f"mean{column}_matched"] + b * sums[f"mean{column}_compared"]
        variance = max(0.0, squared(f"variance{series}"))
        return _Mean(total / size, [(variance, max(1.0, 1 / squared("n") - 1))])

    def _corrected(
        self, targets: Sequence[int], size: int, column: int, arm: int, is_corrected: bool
    ) -> _Mean:
        """The mean that this arm would have with the covariates of the units it stands in for."""
        assert self.correction
        own, other, a, b = self.sums[arm], self.sums[1 - arm], targets[arm], targets[1 - arm]
        residuals = (len(self.outcome.classes) or 1) + column
        value, ((variance, freedom),) = self._mean(targets, size, column, arm, residuals)
        if is_corrected:
            value += b * (other[f"other{column}_matched"] - own[f"own{column}_compared"]) / size
        share, lone = b * other["n_matched"] / size, own["lone_share"]
        cost = self.correction.cost(column, arm, self.subgroup, a / size, b / size, share, lone)
        return _Mean(value, [(variance * cost.factor, freedom), (cost.added, cost.freedom)])


def _error(means: Sequence[_Mean]) -> float:
    return math.sqrt(sum(mean.variance for mean in means))


def _freedom(means: Sequence[_Mean]) -> float:
    """The smaller arm's degrees of freedom, combined with the model's by Satterthwaite's rule."""
    own, *others = zip(*(mean.variances for mean in means), strict=True)
    parts = [
        (sum(v for v, _ in own), min(f for _, f in own)),
        *(p for pair in others for p in pair),
    ]
    if not (total := sum(variance for variance, _ in parts)):
        return float(parts[0][1])
    return float(1 / sum((variance / total) ** 2 / freedom for variance, freedom in parts))
