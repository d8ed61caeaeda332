"""The matched groups of a stored result, as the tests and models see them.

Where the groups are inexact, the tests take each outcome less the correction's prediction, as in
Rosenbaum's covariance adjustment. The mean difference of those is the estimate. The tests would
take the predictions as known, so their variance is widened to allow for the correction's error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.responses import Outcome
from ame_sql.data.sample import Floats, download
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record, Table
from ame_sql.design.design import TARGETS, Design
from ame_sql.errors import InputError, listing
from ame_sql.estimation.effects import estimate
from ame_sql.sources.source import ordinals_of

Ints = NDArray[np.int64]
_NOTABLE_SHIFT = 0.5  # standard errors; a bias of this size doubles a test's false findings


class Cells(NamedTuple):
    """Each distinct outcome of each group whose outcomes differ, ascending within its group."""

    group: Ints  # from 0
    outcome: Floats  # less the group's mean
    units: Ints
    treated: Ints

    def in_group(self, values: Floats | Ints) -> Floats:
        """For each cell, its group's sum."""
        return np.bincount(self.group, values).astype(float)[self.group]

    def scores(self, targets: Sequence[int], size: int) -> Floats:
        """What each treated unit of a cell adds to the mean difference over `size` units."""
        units, treated = self.in_group(self.units), self.in_group(self.treated)
        control = units - treated
        share = (targets[0] * control + targets[1] * treated) / size
        return np.asarray(share * units / (treated * control) * self.outcome)


@dataclass(frozen=True)
class Sets:
    db: Database
    units: Name
    count: int  # of groups
    n_units: int
    settings: Record
    known_outcome: Outcome | None
    effects: Sequence[Record]
    balance: Sequence[Record]
    withheld: str | None  # why the match has no estimate
    cluster: str | None = None
    is_weighted: bool = False
    corrected: Record | None = None  # the estimate, once `units` holds corrected outcomes
    uncorrected: Sets | None = None  # and then, these sets as they were

    def __post_init__(self) -> None:
        if self.withheld:
            raise InputError(self.withheld)
        if self.cluster:
            raise InputError(
                f"This analysis takes the groups as independent, but their units share levels of "
                f"{self.cluster!r}. Use effects, whose errors are clustered, or match a table "
                "with one row for each cluster."
            )
        if self.is_weighted:
            raise InputError("This analysis cannot use sample_weight. Use effects, which does.")
        if not self.count:
            raise InputError("Nothing matched, so there is nothing to analyse. Loosen the match.")

    @property
    def estimand(self) -> str:
        return str(self.settings["estimand"])

    @property
    def effect(self) -> Record:
        """The stored row of the estimand and the first outcome, if there is one."""
        own = (row for row in self.effects if row["estimand"] == self.estimand)
        return self.corrected or next(own, {})

    def with_correction(self, design: Design) -> Self:
        """With corrected outcomes, unless the correction changes nothing."""
        found = estimate(design, self.outcome, estimand=self.estimand, adjust=True)
        if found.withheld:
            raise InputError(found.withheld)
        effect = found.effects[0][0]
        if (
            not found.correction
            or abs(effect["estimate"] - effect["unadjusted"]) <= self.resolution
        ):
            return self
        units = self.db.create(
            "inference/corrected",
            design=design,
            formulas=[model.formula(design.spec.book) for model in found.correction.models(0)],
            targets=TARGETS[self.estimand],
        )
        return replace(self, units=units, corrected=effect, uncorrected=self)

    def without_correction(self, why: str, instead: str) -> Sets:
        """For an analysis that cannot take corrected outcomes. It may go without only if they
        hardly matter."""
        if self.uncorrected and self.is_notably_corrected:
            raise InputError(
                f"{why}, and the correction moves the effect from {self.effect['unadjusted']:.4g} "
                f"to {self.effect['estimate']:.4g}. {instead}, or set adjust to False."
            )
        return self.uncorrected or self

    @property
    def is_notably_corrected(self) -> bool:
        estimate, plain, error = map(self.effect.get, ("estimate", "unadjusted", "std_error"))
        if estimate is None or plain is None or error is None:
            return False
        return bool(abs(estimate - plain) > max(_NOTABLE_SHIFT * error, self.resolution))

    @property
    def inflation(self) -> float:
        """The estimate's variance, over what it would be if the predictions were known."""
        if not self.corrected or not (known := self.totals["known_variance"]):
            return 1.0
        return float(max(1.0, (self.corrected["std_error"] or 0) ** 2 / known))

    @property
    def is_overlapping(self) -> bool:
        return bool(self._weights["is_overlapping"])

    @property
    def has_even_weights(self) -> bool:
        return bool(self._weights["is_even"])

    @property
    def is_paired(self) -> bool:
        return self.n_units == 2 * self.count and not self.is_overlapping

    @property
    def outcome(self) -> Outcome:
        if not self.known_outcome:
            raise InputError("This match has no outcome. Match again with one, or use survival.")
        if self.known_outcome.classes:
            raise InputError(
                f"The outcome {self.known_outcome.name!r} has several classes, and this needs a "
                "number or an event. Use effects, or match again with one class as positive."
            )
        return self.known_outcome

    @property
    def resolution(self) -> float:
        """Outcomes closer than this power of ten differ by rounding alone."""
        noise = max(1e-11 * math.sqrt(self.outcome.variance), 1e-15 * abs(self.outcome.origin))
        return float(10.0 ** math.ceil(math.log10(noise or 1) + 1e-3))

    def require_disjoint(self, analysis: str) -> None:
        if self.is_overlapping:
            raise InputError(
                f"{analysis} needs groups that share no unit, and these overlap. Use effects or "
                "regress('linear'), which allow for reuse, or match without replacement."
            )

    def require_pairs(self, analysis: str) -> None:
        self.require_disjoint(analysis)
        if not self.is_paired:
            raise InputError(
                f"{analysis} needs pairs, and some of these groups are larger. Use "
                "test('randomization'), which takes any groups, or match with nearest."
            )

    def require_binary(self, analysis: str, instead: str) -> None:
        if self.outcome.type != "binary":
            raise InputError(
                f"{analysis} needs a binary outcome, and {self.outcome.name!r} is not. "
                f"Use {instead}."
            )

    def caveats(self, adjusted: Sequence[str] = ()) -> list[str]:
        """An analysis takes a group's units as alike on all but the covariates that it `adjusted`
        for, which the correction may belie."""
        if self.corrected or not self.is_notably_corrected:
            return []
        estimate, plain = self.effect["estimate"], self.effect["unadjusted"]
        lead = "This uses the outcomes as they are."
        if adjusted:
            differing = dict.fromkeys(row["covariate"] for row in self.balance if row["smd_after"])
            if not (left := [name for name in differing if not ordinals_of(name, adjusted)]):
                return []
            lead = f"This does not adjust for {listing(left)}."
        return [
            f"{lead} Correcting for what the groups still differ on moves the effect from "
            f"{plain:.4g} to {estimate:.4g}, so trust effects over this, or match more closely."
        ]

    @cached_property
    def contrasts(self) -> Table:
        return self.db.create("inference/contrasts", units=self.units, outcome=self.outcome)

    @cached_property
    def totals(self) -> Record:
        return self.db.record(
            "inference/totals",
            contrasts=self.contrasts,
            targets=TARGETS[self.estimand],
            estimate=self.effect["estimate"],
        )

    def cells(self, most: int | None = None) -> Cells:
        """With `most`, the list is cut short just past that many."""
        found = download(
            self.db, "inference/cells", units=self.units, contrasts=self.contrasts, most=most
        )
        _, first, group = np.unique(found["group_id"], return_index=True, return_inverse=True)
        y = found["outcome"] - found["outcome"][first][group]
        cells = Cells(group, y, found["n_units"], found["n_treated"])
        mean = cells.in_group(y * cells.units) / cells.in_group(cells.units)
        return cells._replace(outcome=y - mean)

    def tables(self) -> dict[str, Ints]:
        contrasts = (self.uncorrected or self).contrasts
        return download(self.db, "inference/tables", contrasts=contrasts)

    @cached_property
    def _weights(self) -> Record:
        return self.db.record("inference/weights", units=(self.uncorrected or self).units)


# What robust errors are clustered by.


_FEW_CLUSTERS = 30  # with fewer effective clusters, a sandwich is too small too often


def cluster_numbers(group: Floats) -> Ints:
    return np.unique(group, return_inverse=True)[1]


def _effective_count(cluster: Ints, weight: Floats) -> float:
    """As many equal clusters would be as informative."""
    sizes = np.bincount(cluster, weight)
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def choose_clusters(group: Floats, weight: Floats, is_overlapping: bool) -> tuple[str, list[str]]:
    """By "group", or by "unit" with the reason why."""
    if is_overlapping:
        return "unit", ["The groups overlap, so errors are clustered by unit."]
    if not np.ptp(group):  # a lone cluster's residuals sum to zero, and so would its error
        return "unit", ["There is one group, so errors are clustered by unit."]
    # Leaving small groups unclustered would lose their pairing, and gain few clusters.
    count = _effective_count(cluster_numbers(group), weight)
    if count < _FEW_CLUSTERS and len(group) >= 10 * count:
        return "unit", ["The groups are few and large, so errors are clustered by unit."]
    return "group", []


def cluster_notes(cluster: Ints, weight: Floats) -> list[str]:
    if (count := _effective_count(cluster, weight)) >= _FEW_CLUSTERS - 1e-6:
        return []
    return [
        f"The robust errors rest on {count:.0f} effective cluster(s), and may be too small. "
        "Prefer test, which needs no approximation."
    ]
