"""Effects on the matched units, with their standard errors, from the sums of a weighing.

Each arm gives a weighted mean outcome. Given the covariates, its variance is the sum of squared
weight times noise, plus the error of the correction.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ame_sql.data.responses import Outcome
from ame_sql.data.sample import Floats
from ame_sql.db.values import Record, Table
from ame_sql.design.balance import LevelSums, Sums
from ame_sql.design.design import TARGETS, Design
from ame_sql.estimation.intervals import critical_value, interval
from ame_sql.models.correction import Model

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
        (noise, freedom), *others = self.variances
        floor = (freedom + 2) / (freedom + 3) ** 3
        return self._replace(
            variances=[(noise if noise > 1e-6 * floor else floor, freedom), *others]
        )


class _Arm(NamedTuple):
    totals: Record  # see estimation/totals.sql
    levels: Mapping[int, LevelSums]

    def weighted(self, name: str, a: int, b: int) -> float:
        return float(a * self.totals[f"{name}_matched"] + b * self.totals[f"{name}_compared"])

    def squared(self, name: str, a: int, b: int) -> float:
        """The sum of `name` times the squared weight."""
        matched, crossed, squared = (
            self.totals[f"{name}_{t}"] for t in ("matched", "crossed", "squared")
        )
        return float(a * matched + 2 * a * b * crossed + b * squared)


@dataclass(frozen=True)
class Estimate:
    outcome: Outcome  # with the matched units' mean and variance
    model: Model | None
    groups: Table  # with each one's `cate` and `cate_variance`
    effects: Mapping[int, list[Record]]  # by subgroup, for those in which any unit matched

    @property
    def n_columns(self) -> int:
        return len(self.outcome.classes) or 1


def estimate(
    design: Design,
    outcome: Outcome,
    *,
    estimand: str,
    model: Model | None,
    eligible: Sequence[int] | None = None,
) -> Estimate:
    """A row for each estimand, `estimand` first, and each class of the outcome. `matched_share` is
    of the `eligible` rows of each arm, or else of each subgroup's own."""
    db, spec = design.db, design.spec
    if not outcome.classes:
        found = db.record("estimation/outcome", rows=design.rows)
        outcome = replace(outcome, origin=found["mean"] or 0.0, variance=found["variance"] or 0.0)
    columns = range(len(outcome.classes) or 1)
    expected = model.expected(spec.book) if model else []
    series = range(len(columns) + len(expected))
    values: Record = {"design": design, "outcome": outcome, "columns": columns, "series": series}
    groups = db.create("estimation/groups", expected=expected, **values)
    totals = {
        (r["subgroup"], r["treated"]): r
        for r in db.records("estimation/totals", groups=groups, **values)
    }
    sizes = (
        {}
        if eligible
        else {
            (r["subgroup"], r["treated"]): r["n_rows"]
            for r in db.records("estimation/sizes", rows=design.rows)
        }
    )
    effects: dict[int, list[Record]] = {}
    result = Estimate(outcome, model, groups, effects)
    for subgroup in sorted({subgroup for subgroup, _ in totals}):
        sums = Sums.of(design, subgroup)
        arms = {arm: _Arm(totals[subgroup, arm], sums.arms[arm]) for arm in (0, 1)}
        order = sorted(spec.estimands, key=lambda name: name != estimand)
        effects[subgroup] = _effects(
            arms, result, order, eligible or [sizes[subgroup, arm] for arm in (0, 1)]
        )
    return result


def _effects(
    arms: Mapping[int, _Arm], design: Estimate, estimands: Sequence[str], eligible: Sequence[int]
) -> list[Record]:
    matched = [int(arms[arm].totals["n_matched"]) for arm in (0, 1)]
    rows = []
    for estimand in estimands:
        targets = TARGETS[estimand]
        if not (size := int(np.dot(targets, matched))):
            continue
        sizes = {
            "n_control": matched[0],
            "n_treated": matched[1],
            "matched_share": size / int(np.dot(targets, eligible)),
        }
        for column in range(design.n_columns):
            label = design.outcome.classes[column] if design.outcome.classes else None
            figures = _effect(arms, design, targets, size, column)
            row = {"estimand": estimand, "outcome_class": label, **figures, **sizes}
            rows.append({name: row.get(name) for name in COLUMNS})
    return rows


def _effect(
    arms: Mapping[int, _Arm], design: Estimate, targets: Sequence[int], size: int, column: int
) -> Record:
    assert design.outcome
    origin, rounding = design.outcome.origin, 1e-13 * math.sqrt(design.outcome.variance or 1)

    def beyond_rounding(value: float) -> float:
        return value if abs(value) > rounding else 0.0

    means = plain = [_plain_mean(arms, targets, size, column, arm, column) for arm in (0, 1)]
    if design.model:
        means = [_corrected_mean(arms, design, targets, size, column, arm) for arm in (0, 1)]
    if design.outcome.type != "continuous":
        means, plain = ([mean.with_floor() for mean in each] for each in (means, plain))
    estimate = beyond_rounding(means[1].value - means[0].value)
    figures = {
        "estimate": estimate,
        "unadjusted": beyond_rounding(plain[1].value - plain[0].value),
        "mean_control": means[0].value + origin,
        "mean_treated": means[1].value + origin,
    }
    if any(arm.totals["n_without_variance"] for arm in arms.values()):
        return figures  # a lone group with a lone unit says nothing of the noise

    error, freedom = beyond_rounding(_error(means)), _freedom(means)
    critical = critical_value(freedom)
    is_corrected = design.model and design.model.loose
    figures |= interval(estimate, error, freedom)
    figures["unadjusted_std_error"] = _error(plain) if is_corrected else error
    risks = figures["mean_control"], figures["mean_treated"]
    if design.outcome.type != "continuous" and min(risks) > 1e-12:
        ratio = risks[1] / risks[0]
        spread = math.sqrt(sum(m.variance / risk**2 for m, risk in zip(means, risks, strict=True)))
        factor = math.exp(min(critical * spread, 700))
        figures["risk_ratio"] = ratio
        figures["risk_ratio_low"], figures["risk_ratio_high"] = ratio / factor, ratio * factor
    return figures


def _error(means: Sequence[_Mean]) -> float:
    return math.sqrt(sum(mean.variance for mean in means))


def _plain_mean(
    arms: Mapping[int, _Arm],
    targets: Sequence[int],
    size: int,
    column: int,
    arm: int,
    series: int,
) -> _Mean:
    """The mean of an outcome column, with the variance that the noise of `series` gives it."""
    sums, mix = arms[arm], (targets[arm], targets[1 - arm])
    freedom = max(1.0, size**2 / sums.squared("n", *mix) - 1)
    variance = max(0.0, sums.squared(f"variance{series}", *mix)) / size**2
    return _Mean(sums.weighted(f"mean{column}", *mix) / size, [(variance, freedom)])


def _corrected_mean(
    arms: Mapping[int, _Arm],
    design: Estimate,
    targets: Sequence[int],
    size: int,
    column: int,
    arm: int,
) -> _Mean:
    """The mean that this arm would have with the covariates of the units it stands in for."""
    assert design.model
    model, own, lends = design.model.arms[arm], targets[arm], targets[1 - arm]
    plain = _plain_mean(arms, targets, size, column, arm, design.n_columns + column)

    def mean(of: int, weight: str) -> Floats:
        assert design.model
        sums = {place: getattr(each, weight) for place, each in arms[of].levels.items()}
        return design.model.features.totals(sums) / size

    lent = lends * mean(arm, "compared")
    gap = (lends * mean(1 - arm, "matched") - lent)[list(design.model.loose)]
    ((noise, freedom),) = plain.variances
    noise *= float(model.inflation[column])
    uncertainty = max(0.0, float(gap @ model.covariance[column] @ gap))
    if model.reuse.size:
        step = own * mean(arm, "matched") + lent - model.center
        noise = max(noise / 4, noise + 2 * float(gap @ model.reuse[column] @ step))
    return _Mean(
        plain.value + float(model.correction[column] @ gap),
        [(noise, freedom), (uncertainty, float(model.freedom[column]))],
    )


def _freedom(means: Sequence[_Mean]) -> float:
    """The smaller arm's degrees of freedom, combined with the model's by Satterthwaite's rule."""
    noise, *others = zip(*(mean.variances for mean in means), strict=True)
    parts = [
        (sum(v for v, _ in noise), min(f for _, f in noise)),
        *(p for pair in others for p in pair),
    ]
    if not (total := sum(variance for variance, _ in parts)):
        return float(parts[0][1])
    return float(1 / sum((variance / total) ** 2 / freedom for variance, freedom in parts))
