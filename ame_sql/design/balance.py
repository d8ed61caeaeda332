"""Standardized differences before and after matching, and the gates that a match must pass."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from ame_sql.data.codebook import Codebook, Covariate
from ame_sql.data.levels import Label
from ame_sql.data.sample import Floats
from ame_sql.data.units import Arms
from ame_sql.db.values import Record
from ame_sql.design.design import TARGETS, Design, arms_of
from ame_sql.errors import GateError
from ame_sql.settings import Settings

COLUMNS = {
    "covariate": str,
    "level": str,
    **dict.fromkeys(["smd_before", "smd_after"], float),
    **dict.fromkeys(["mean_treated_before", "mean_control_before"], float),
    **dict.fromkeys(["mean_treated_after", "mean_control_after"], float),
    **dict.fromkeys(["variance_ratio_before", "variance_ratio_after"], float),
    "verdict": str,
    "denominator": str,
}
DENOMINATORS = {"treated": (0, 1), "control": (1, 0), "pooled": (1, 1)}
ADEQUATE, TOLERABLE = 0.1, 0.2


class Moments(NamedTuple):
    mean: float
    variance: float


class LevelSums(NamedTuple):
    """One arm's weights for one covariate: three as [power of the raw value, code], two by code."""

    everyone: Floats
    matched: Floats
    compared: Floats  # the comparison weights
    crossed: Floats  # matched times comparison weight, for a binned covariate
    squared: Floats  # comparison weight squared, likewise


@dataclass(frozen=True)
class Sums:
    """A design's weights, summed by arm, covariate and level."""

    book: Codebook
    arms: Sequence[Mapping[int, LevelSums]]  # [arm][place of the covariate]

    @classmethod
    def of(cls, design: Design, subgroup: int | None = None) -> Self:
        book = design.spec.book
        found = design.db.arrays(
            "design/level_sums", rows=design.rows, chunks=book.chunks, subgroup=subgroup
        )
        names = [f"{name}{power}" for name in LevelSums._fields[:3] for power in range(3)]
        columns = np.array([found[name] for name in (*names, *LevelSums._fields[3:])])
        arms: list[dict[int, LevelSums]] = [{}, {}]
        for (at, chunk), arm in product(enumerate(book.chunks), (0, 1)):
            rows = np.flatnonzero((found["chunk"] == at) & (found["treated"] == arm))
            rows = rows[np.argsort(found["value"][rows])]  # one order of addition on every engine
            for covariate in chunk.covariates:
                codes = covariate.codes_in(found["value"][rows], chunk.shift)
                size = len(covariate.labels) + 1
                sums = np.array([np.bincount(codes, column, size) for column in columns[:, rows]])
                arms[arm][covariate.place] = LevelSums(*np.split(sums[:9], 3), *sums[9:])
        return cls(book, arms)

    @property
    def matched(self) -> Arms:
        return Arms(*(round(arm[0].matched[0].sum()) for arm in self.arms))

    def weight_factors(self, estimand: str) -> list[tuple[float, float]]:
        """Each arm's a and b in weight = a * matched + b * comparison_weight, scaled so that the
        weights of its matched units average 1."""
        factors, targets = [], TARGETS[estimand]
        for arm, count in enumerate(self.matched):
            a, b = targets[arm], targets[1 - arm]
            scale = count / (a * count + b * float(self.arms[arm][0].compared[0].sum()) or 1)
            factors.append((a * scale, b * scale))
        return factors

    def balance(self, estimand: str) -> list[Record]:
        """A row for each level, and one with no level for a binned covariate's raw values."""
        return [
            row
            for covariate in self.book
            for row in _rows(
                [arm[covariate.place] for arm in self.arms], covariate, TARGETS[estimand]
            )
        ]

    def without_overlap(self) -> list[str]:
        """The covariates of which no level occurs in both arms."""
        return [
            c.name
            for c in self.book
            if not np.all([arm[c.place].everyone[0, 1:] for arm in self.arms], axis=0).any()
        ]


def worst_imbalance(balance: Sequence[Record]) -> Record | None:
    known = [row for row in balance if row["smd_after"] is not None]
    return max(
        known,
        key=lambda row: (round(abs(row["smd_after"]), 9), round(abs(row["smd_before"] or 0), 9)),
        default=None,
    )


def _rows(
    sums: Sequence[LevelSums], covariate: Covariate, targets: Sequence[int]
) -> Iterator[Record]:
    before = [each.everyone for each in sums]
    after = [
        targets[a] * each.matched + targets[1 - a] * each.compared for a, each in enumerate(sums)
    ]
    if covariate.bins:
        corrects = not covariate.bins.is_binary  # a 0/1 column's variance is p(1 - p)
        has_raw = [code for code, label in enumerate(covariate.labels, 1) if label is not None]
        squares = [
            a * (each.matched[0] + 2 * b * each.crossed) + b * each.squared
            for each, a, b in zip(sums, targets, targets[::-1], strict=True)
        ]
        yield balance_row(
            covariate.name,
            None,
            [moments_of(arm[:, has_raw], arm[0, has_raw].sum() * corrects) for arm in before],
            [
                moments_of(arm[:, has_raw], s[has_raw].sum())
                for arm, s in zip(after, squares, strict=True)
            ],
            targets,
            covariate.bins.origin,
            has_ratio=not covariate.bins.is_binary,
        )
    shares = [(arm[0] / (arm[0].sum() or math.nan)).tolist() for arm in (*before, *after)]
    for code in [*range(1, len(covariate.labels) + 1), 0]:
        is_shown = not covariate.is_number or covariate.label(code) is None
        if is_shown and (shares[0][code] or shares[1][code]):
            moments = [Moments(arm[code], arm[code] * (1 - arm[code])) for arm in shares]
            yield balance_row(
                covariate.name, level_text(covariate.label(code)), moments[:2], moments[2:], targets
            )


def moments_of(sums: Floats, squared_weights: float) -> Moments:
    weight, total, squares = sums.sum(axis=1).tolist()
    if not weight:
        return Moments(math.nan, math.nan)
    spread, spare = (
        max(0.0, squares / weight - (total / weight) ** 2),
        1 - squared_weights / weight**2,
    )
    is_constant = spread <= 1e-13 * squares / weight or spare <= 0
    return Moments(total / weight, 0.0 if is_constant else float(spread / spare))


def balance_row(
    name: str,
    level: str | None,
    before: Sequence[Moments],
    after: Sequence[Moments],
    targets: Sequence[int],
    origin: float = 0.0,
    has_ratio: bool = False,
) -> Record:
    # Where the estimand's arm does not vary, the pooled SD stands in for its own.
    own = sum(t * arm.variance for t, arm in zip(targets, before, strict=True)) / sum(targets)
    sd = math.sqrt(own or (before[0].variance + before[1].variance) / 2)
    whose = next(key for key, arms in DENOMINATORS.items() if arms == tuple(targets))
    row: Record = {"covariate": name, "level": level, "denominator": whose if own else "pooled"}
    for when, (control, treated) in (("before", before), ("after", after)):
        gap = treated.mean - control.mean
        smd = gap / sd if sd else gap * math.inf if abs(gap) > 1e-12 else gap * 0
        row |= {
            f"smd_{when}": 0.0 if abs(smd) < 1e-11 else smd,
            f"mean_treated_{when}": treated.mean + origin,
            f"mean_control_{when}": control.mean + origin,
            f"variance_ratio_{when}": treated.variance / control.variance
            if has_ratio and control.variance > 0
            else None,
        }
    row = {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in row.items()}
    return row | {"verdict": verdict(row["smd_after"])}


def verdict(smd: float | None) -> str | None:
    if smd is None:
        return None
    return (
        "adequate" if abs(smd) < ADEQUATE else "tolerable" if abs(smd) <= TOLERABLE else "serious"
    )


def level_text(label: Label) -> str:
    return "(missing)" if label is None else label if isinstance(label, str) else json.dumps(label)


def check_gates(
    matched: Arms,
    eligible: Sequence[int],
    balance: Sequence[Record],
    settings: Settings,
) -> None:
    targets = arms_of(settings.estimand)
    share = sum(matched[a] for a in targets) / sum(eligible[a] for a in targets)
    failures = []
    if settings.min_matched_share is not None and share < settings.min_matched_share:
        failures.append(
            f"the matched share is {share:.4g}, below min_matched_share "
            f"({settings.min_matched_share:g})"
        )
    if settings.max_smd is not None:
        if (worst := worst_imbalance(balance)) is None:
            failures.append("nothing matched, so max_smd cannot be met")
        elif abs(worst["smd_after"]) > settings.max_smd:
            failures.append(
                f"the standardized difference of {worst['covariate']!r} is "
                f"{abs(worst['smd_after']):.3g}, above max_smd ({settings.max_smd:g})"
            )
    if failures:
        raise GateError(f"A quality gate failed: {' and '.join(failures)}. Nothing was stored.")
