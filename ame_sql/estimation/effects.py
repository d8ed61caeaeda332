"""The effect on the matched units of a design, with its standard error and each group's CATE.

Each arm gives a weighted mean outcome, sum(u y). Given the covariates and the arms, its variance is

    sum(u^2 var(y)),

to which the correction adds its own (see correction.py). This is the variance of the matched
units' own average effect, as in Abadie and Imbens's conditional estimator. Each unit's var(y)
comes from the residuals of its group; see sql/estimation/groups.sql. With clusters, see
clusters.py.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ame_sql.data.responses import Outcome
from ame_sql.data.sample import Floats
from ame_sql.db.values import Record, Table
from ame_sql.design.design import TARGETS, Design
from ame_sql.design.review import Review
from ame_sql.errors import listing
from ame_sql.estimation.clusters import Clusters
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
    "outcome": str,
    **dict.fromkeys(["lift", "lift_low", "lift_high", "total", "raw_difference"], float),
    "p_adjusted": float,
    "run_id": str,
}


class Mean(NamedTuple):
    """One arm's weighted mean outcome, less the outcome's origin."""

    value: float
    variances: Sequence[tuple[float, float]]  # independent parts, with their degrees of freedom
    scores: Floats | None = None  # of every cluster; the first part is the sum of their squares

    @property
    def variance(self) -> float:
        return sum(variance for variance, _ in self.variances)

    def with_floor(self) -> Mean:
        """A share that never varied is not certain: allow one event and one non-event more, as
        Agresti and Caffo do."""
        (variance, freedom), *others = self.variances
        floor = (freedom + 2) / (freedom + 3) ** 3
        return self._replace(
            variances=[(variance if variance > 1e-6 * floor else floor, freedom), *others]
        )


@dataclass(frozen=True)
class Contrast:
    """The two arms' means of one outcome, for one estimand in one subgroup. Controls are first."""

    estimand: str
    outcome: Outcome
    outcome_class: str | None
    corrected: Sequence[Mean]
    plain: Sequence[Mean]
    raw: Sequence[float | None]  # before matching
    has_error: bool  # not if the only group has an arm of one unit, or an arm one cluster
    rows: Sequence[int]
    size: (
        float | None
    )  # the units that it describes, or their weight; None if a total means nothing
    matched_share: float

    @property
    def freedom(self) -> float:
        """Of the smaller arm: in clusters if there are any, or else in rows."""
        if self.corrected[0].scores is None:
            return min(self.rows) - 1
        return min(mean.variances[0][1] for mean in self.corrected)

    def row(self) -> Record:
        outcome, means = self.outcome, self.corrected
        rounding = 1e-13 * math.sqrt(outcome.variance or 1)

        def beyond_rounding(value: float) -> float:
            return value if abs(value) > rounding else 0.0

        effect = beyond_rounding(means[1].value - means[0].value)
        control, treated = (mean.value + outcome.origin for mean in means)
        row = dict.fromkeys(COLUMNS) | {
            "estimand": self.estimand,
            "outcome": outcome.name,
            "outcome_class": self.outcome_class,
            "estimate": effect,
            "unadjusted": beyond_rounding(self.plain[1].value - self.plain[0].value),
            "mean_control": control,
            "mean_treated": treated,
            "n_control": self.rows[0],
            "n_treated": self.rows[1],
            "matched_share": self.matched_share,
            "lift": effect / control if beyond_rounding(control) else None,
            "total": self.size and effect * self.size,
        }
        if self.raw[0] is not None and self.raw[1] is not None:
            row["raw_difference"] = beyond_rounding(self.raw[1] - self.raw[0])
        if not self.has_error:
            return row
        error, freedom = beyond_rounding(_error(means)), _freedom(means)
        critical, (v0, v1) = critical_value(freedom), (mean.variance for mean in means)
        row |= interval(effect, error, freedom) | {"unadjusted_std_error": _error(self.plain)}
        v01 = _covariance(means)
        crossed = 2 * treated * control * v01
        # Fieller's interval for a ratio, which has no bounds if the denominator may be zero.
        if (room := control**2 - critical**2 * v0) > 0 and row["lift"] is not None:
            spread = treated**2 * v0 + room * v1 - crossed + (critical * v01) ** 2
            margin = critical * math.sqrt(max(0.0, spread))
            low, row["lift_high"] = (
                (treated * control - critical**2 * v01 + m) / room - 1 for m in (-margin, margin)
            )
            row["lift_low"] = low if outcome.type == "continuous" else max(low, -1.0)
        if outcome.type != "continuous" and min(control, treated) > 1e-12:
            ratio = row["risk_ratio"] = treated / control
            spread = v0 / control**2 + v1 / treated**2 - 2 * v01 / (treated * control)
            factor = math.exp(min(critical * math.sqrt(max(0.0, spread)), 700))
            row["risk_ratio_low"], row["risk_ratio_high"] = ratio / factor, ratio * factor
        return row


@dataclass(frozen=True)
class Estimate:
    outcomes: Sequence[Outcome]  # with the matched units' means and variances
    contrasts: Mapping[int, list[Contrast]]  # by subgroup, for those in which any unit matched
    groups: Table | None = None  # with each one's `cate` and `cate_variance`, of the first outcome
    correction: Correction | None = None
    withheld: str | None = None  # why there is no estimate

    @property
    def outcome(self) -> Outcome:
        return self.outcomes[0]

    @cached_property
    def effects(self) -> dict[int, list[Record]]:
        return {at: [each.row() for each in own] for at, own in self.contrasts.items()}


def estimate(
    design: Design,
    *outcomes: Outcome,
    estimand: str,
    adjust: bool,
    eligible: Sequence[int] | None = None,
    review: Review | None = None,
    like: Estimate | None = None,
) -> Estimate:
    """A contrast for each estimand, `estimand` first, and each outcome or class of one.

    `matched_share` is of the `eligible` rows of each arm, or else of each subgroup's own. A design
    whose subgroups are repeats of one match takes its correction from an estimate `like` it.
    """
    db, book = design.db, design.spec.book
    if not design.groups.rows:
        return Estimate(outcomes, {})
    if like:
        outcomes, correction = tuple(like.outcomes), like.correction
    else:
        review = review or Review.of(design, estimand)
        outcomes = tuple(map(review.centred, outcomes))
        correction = Correction(review, outcomes) if adjust and all(review.sample.sizes) else None
        if apart := review.separating(correction.relevant if correction else frozenset, eligible):
            return Estimate(outcomes, {}, withheld=_NO_OVERLAP.format(listing(apart)))

    columns = [(each, at) for each in outcomes for at in range(len(each.classes) or 1)]
    ordinals = range(len(columns))
    values: Record = {
        "design": design,
        "columns": ordinals,
        "series": range(len(columns) * (2 if correction else 1)),
        "formulas": [
            [m.formula(book) for m in correction.models(c)] for c in ordinals if correction
        ],
    }
    groups = db.create(
        "estimation/groups",
        targets_of=columns,
        targets=TARGETS[estimand],
        classes=outcomes[0].classes,
        **values,
    )
    after = _by_arm(db.records("estimation/totals", groups=groups, **values))
    before = _by_arm(db.records("estimation/sizes", design=design, columns=columns))
    clusters = None
    if design.spec.cluster:
        clusters = Clusters(db.arrays("estimation/clusters", targets_of=columns, **values))
    estimands = sorted(design.spec.estimands, key=lambda name: name != estimand)
    contrasts = {}
    for subgroup in sorted(after):
        own = after[subgroup], before[subgroup]
        sums = _Sums(*own, columns, correction, clusters, subgroup, 0 if like else subgroup)
        found = [sums.contrast(name, column, eligible) for column in ordinals for name in estimands]
        contrasts[subgroup] = sorted(filter(None, found), key=lambda c: estimands.index(c.estimand))
    return Estimate(outcomes, contrasts, groups, correction)


def ratio(
    name: str, typical: float, top: Contrast, bottom: Contrast, gap: Contrast
) -> Contrast | None:
    """The effect on top / bottom, by the delta method. `gap` is of top - typical * bottom, whose
    variance gives their covariance without cancellation. None if an arm's denominator is zero."""

    def quotient(t: Mean, b: Mean, g: Mean) -> Mean:
        denominator = b.value + bottom.outcome.origin
        value = (t.value + top.outcome.origin) / denominator
        shift, limit = value - typical, math.sqrt(g.variance * b.variance)
        covariance = (t.variance - g.variance - typical**2 * b.variance) / (2 * typical)
        variance = (
            g.variance - 2 * shift * max(-limit, min(covariance, limit)) + shift**2 * b.variance
        )
        scale = variance / denominator**2 / (g.variance or math.inf)
        parts = [(part * scale, freedom) for part, freedom in g.variances]
        if g.scores is None or b.scores is None:
            return Mean(value, parts)
        scores = (g.scores - shift * b.scores) / denominator
        return Mean(value, [(float(scores @ scores), parts[0][1]), *parts[1:]], scores)

    if any(
        abs(m.value + bottom.outcome.origin) < 1e-300 for m in (*bottom.corrected, *bottom.plain)
    ):
        return None
    raw = [
        None
        if t is None or b is None or not b + bottom.outcome.origin
        else (t + top.outcome.origin) / (b + bottom.outcome.origin)
        for t, b in zip(top.raw, bottom.raw, strict=True)
    ]
    return replace(
        gap,
        outcome=Outcome(name, "continuous", variance=typical**2),
        corrected=list(map(quotient, top.corrected, bottom.corrected, gap.corrected, strict=False)),
        plain=list(map(quotient, top.plain, bottom.plain, gap.plain, strict=False)),
        raw=raw,
        size=None,
    )


def with_adjusted_p(rows: Sequence[Record], run_id: str) -> list[Record]:
    """Holm's adjustment over the rows of each estimand."""
    adjusted: list[Record] = [row | {"run_id": run_id, "p_adjusted": None} for row in rows]
    for estimand in TARGETS:
        family = [r for r in adjusted if r["estimand"] == estimand and r["p_value"] is not None]
        least = 0.0
        for rank, row in enumerate(sorted(family, key=lambda row: row["p_value"])):
            least = row["p_adjusted"] = max(least, min(1.0, (len(family) - rank) * row["p_value"]))
    return adjusted


def _by_arm(rows: Sequence[Record]) -> dict[int, dict[int, Record]]:
    subgroups: dict[int, dict[int, Record]] = defaultdict(dict)
    for row in rows:
        subgroups[row["subgroup"]][row["treated"]] = row
    return subgroups


@dataclass(frozen=True)
class _Sums:
    """One subgroup's sums by arm: of sql/estimation/totals.sql, and of sizes.sql."""

    after: Mapping[int, Record]
    before: Mapping[int, Record]
    columns: Sequence[tuple[Outcome, int]]  # each outcome, once for each of its classes
    correction: Correction | None
    clusters: Clusters | None
    subgroup: int
    sampled: int  # the subgroup that stands for it in the correction's sample

    def contrast(
        self, estimand: str, column: int, eligible: Sequence[int] | None
    ) -> Contrast | None:
        targets, arms, (outcome, ordinal) = TARGETS[estimand], (0, 1), self.columns[column]
        if not (count := sum(targets[arm] * int(self.after[arm]["n_matched"]) for arm in arms)):
            return None
        size = sum(targets[arm] * self.after[arm]["size"] for arm in arms)
        before = [self.before.get(arm, {}) for arm in arms]
        eligible = eligible or [arm.get("n_rows", 0) for arm in before]
        means = plain = [self._mean(targets, size, column, arm, column) for arm in arms]
        if self.correction:
            means = [self._corrected(self.correction, targets, size, column, arm) for arm in arms]
            plain = plain if self.correction.review.inexact else means
        if outcome.type != "continuous":
            means, plain = ([mean.with_floor() for mean in each] for each in (means, plain))
        has_error = not any(self.after[arm]["n_without_variance"] for arm in arms)
        if self.clusters:
            has_error = all(self.clusters.count(self.subgroup, arm, targets) > 1 for arm in arms)
        return Contrast(
            estimand=estimand,
            outcome=outcome,
            outcome_class=outcome.classes[ordinal] if outcome.classes else None,
            corrected=means,
            plain=plain,
            raw=[arm.get(f"mean{column}") for arm in before],
            has_error=has_error,
            rows=[int(self.after[arm]["n_matched" if targets[arm] else "n_rows"]) for arm in arms],
            size=size,
            matched_share=count / sum(targets[arm] * eligible[arm] for arm in arms),
        )

    def _mean(
        self, targets: Sequence[int], size: float, column: int, arm: int, series: int
    ) -> Mean:
        """The mean of an outcome column, with the variance that `series` gives it."""
        sums, a, b = self.after[arm], targets[arm], targets[1 - arm]

        def squared(name: str) -> float:
            matched, crossed, compared = (
                sums[f"{name}_{t}"] for t in ("matched", "crossed", "squared")
            )
            return float(a * matched + 2 * a * b * crossed + b * compared) / size**2

        total = a * sums[f"mean{column}_matched"] + b * sums[f"mean{column}_compared"]
        if self.clusters:
            scores, freedom = self.clusters.scores(self.subgroup, arm, targets, series)
            return Mean(total / size, [(float(scores @ scores), freedom)], scores)
        variance = max(0.0, squared(f"variance{series}"))
        return Mean(total / size, [(variance, max(1.0, 1 / squared("weights") - 1))])

    def _corrected(
        self, correction: Correction, targets: Sequence[int], size: float, column: int, arm: int
    ) -> Mean:
        """The mean that this arm would have with the covariates of the units it stands in for."""
        own, other, a, b = self.after[arm], self.after[1 - arm], targets[arm], targets[1 - arm]
        residuals = len(self.columns) + column
        value, ((variance, freedom),), _ = self._mean(targets, size, column, arm, residuals)
        if correction.review.inexact:
            value += b * (other[f"other{column}_matched"] - own[f"own{column}_compared"]) / size
        share, lone = b * other["size"] / size, own["lone_share"]
        if self.clusters:
            influence, added = correction.influence(column, arm, self.sampled, share)
            scores, freedom = self.clusters.scores(
                self.subgroup, arm, targets, residuals, influence
            )
            return Mean(value, [(float(scores @ scores), freedom), (added, freedom)], scores)
        cost = correction.cost(column, arm, self.sampled, a / size, b / size, share, lone)
        return Mean(value, [(variance * cost.factor, freedom), (cost.added, cost.freedom)])


def _covariance(means: Sequence[Mean]) -> float:
    """Of the arms' means, through the clusters that have both."""
    control, treated = (mean.scores for mean in means)
    return 0.0 if control is None or treated is None else float(control @ treated)


def _error(means: Sequence[Mean]) -> float:
    return math.sqrt(max(0.0, sum(mean.variance for mean in means) - 2 * _covariance(means)))


def _freedom(means: Sequence[Mean]) -> float:
    """The smaller arm's degrees of freedom, combined with the model's by Satterthwaite's rule."""
    own, *others = zip(*(mean.variances for mean in means), strict=True)
    parts = [
        (sum(v for v, _ in own), min(f for _, f in own)),
        *(p for pair in others for p in pair),
    ]
    if means[0].scores is not None and not _covariance(means):  # few clusters: none to spare
        parts[:1] = own
    if not (total := sum(variance for variance, _ in parts)):
        return float(parts[0][1])
    return float(1 / sum((variance / total) ** 2 / freedom for variance, freedom in parts))
