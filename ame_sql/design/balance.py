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
from ame_sql.models.terms import MANY_LEVELS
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
    "smd_matched": float,
}
DENOMINATORS = {"treated": (0, 1), "control": (1, 0), "pooled": (1, 1)}
ADEQUATE, TOLERABLE = 0.1, 0.2
_VERDICTS = (None, "adequate", "tolerable", "serious")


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
    matched: Arms
    mean_weight: float  # of the matched units' survey weights, by which the sums are divided

    @classmethod
    def of(cls, design: Design, *, weighs_everyone: bool = False) -> Self:
        """With `weighs_everyone`, any `sample_weight` counts before matching too."""
        book = design.spec.book
        values: Record = {"rows": design.rows, "chunks": book.chunks, "spec": design.spec}
        found = design.db.arrays("design/level_sums", weighs_everyone=weighs_everyone, **values)
        first = found["chunk"] == 0
        counts = np.bincount(found["treated"][first].astype(int), found["n_matched"][first], 2)
        mean = math.fsum(found["matched0"][first]) / counts.sum() if counts.any() else 1.0
        names = [f"{name}{power}" for name in LevelSums._fields[:3] for power in range(3)]
        columns = np.array([found[name] for name in (*names, *LevelSums._fields[3:])])
        columns[3:9] /= mean
        columns[9:] /= mean**2
        arms: list[dict[int, LevelSums]] = [{}, {}]
        for (at, chunk), arm in product(enumerate(book.chunks), (0, 1)):
            rows = np.flatnonzero((found["chunk"] == at) & (found["treated"] == arm))
            rows = rows[np.argsort(found["value"][rows])]  # one order of addition on every engine
            for covariate in chunk.covariates:
                codes = covariate.codes_in(found["value"][rows], chunk.shift)
                size = len(covariate.labels) + 1
                sums = np.array([np.bincount(codes, column, size) for column in columns[:, rows]])
                arms[arm][covariate.ordinal] = LevelSums(*np.split(sums[:9], 3), *sums[9:])
        return cls(book, arms, Arms(*map(round, counts.tolist())), mean)

    def weight_factors(self, estimand: str) -> list[tuple[float, float]]:
        """Each arm's a and b in weight = a * matched + b * comparison_weight, scaled so that the
        weights of its matched units average 1."""
        factors, targets = [], TARGETS[estimand]
        for arm, count in enumerate(self.matched):
            a, b = targets[arm], targets[1 - arm]
            sums = self.arms[arm][0]
            total = float(a * sums.matched[0].sum() + b * sums.compared[0].sum())
            scale = count / (total * self.mean_weight or 1)
            factors.append((a * scale, b * scale))
        return factors

    def balance(self, estimand: str) -> list[Record]:
        """A row for each level, and one with no level for a binned covariate's raw values."""
        return [
            row
            for covariate in self.book
            for row in _rows(
                [arm[covariate.ordinal] for arm in self.arms], covariate, TARGETS[estimand]
            )
        ]

    def without_overlap(self) -> list[str]:
        """The covariates of which no level occurs in both arms."""
        return [
            c.name
            for c in self.book
            if not np.all([arm[c.ordinal].everyone[0, 1:] for arm in self.arms], axis=0).any()
        ]


def imbalance_of(row: Record) -> float | None:
    """The size of the difference that a row's verdict is on. Format 1 judged `smd_after`."""
    smd = row["smd_after"] if row["smd_matched"] is None else row["smd_matched"]
    return None if smd is None else float(abs(smd))


def worst_imbalance(balance: Sequence[Record]) -> Record | None:
    def badness(row: Record) -> tuple[float, ...]:
        sizes = imbalance_of(row) or 0, abs(row.get("smd_before") or 0)
        return _VERDICTS.index(row["verdict"]), *(round(size, 9) for size in sizes)

    return max((row for row in balance if row["verdict"]), key=badness, default=None)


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
                moments_of(arm[:, has_raw], s[has_raw].sum() * corrects)
                for arm, s in zip(after, squares, strict=True)
            ],
            targets,
            covariate.bins.origin,
            has_ratio=not covariate.bins.is_binary,
        )
    shares = [(arm[0] / (arm[0].sum() or math.nan)).tolist() for arm in (*before, *after)]
    # Among many levels, some differ by three standard errors through chance alone.
    chance = 3 * math.sqrt(sum(1 / (each.matched[0].sum() or 1) for each in sums))
    for code in [*range(1, len(covariate.labels) + 1), 0]:
        is_shown = not covariate.is_number or covariate.label(code) is None
        if is_shown and (shares[0][code] or shares[1][code]):
            moments = [Moments(arm[code], arm[code] * (1 - arm[code])) for arm in shares]
            level = level_text(covariate.label(code))
            row = balance_row(covariate.name, level, moments[:2], moments[2:], targets)
            if len(covariate.labels) > MANY_LEVELS and row["verdict"]:
                smd = row["smd_matched"] - max(-chance, min(row["smd_matched"], chance))
                row |= {"smd_matched": smd, "verdict": verdict(smd)}
            yield row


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
    # The verdict is on the matched units' own scale, so no other unit has a say in it.
    gap = after[1].mean - after[0].mean
    spread = sum(t * arm.variance for t, arm in zip(targets, after, strict=True)) / sum(targets)
    spread = spread or (after[0].variance + after[1].variance) / 2 + gap**2 / 4
    is_rounding = abs(gap) <= 1e-11 * max(abs(after[1].mean), math.sqrt(spread))
    row["smd_matched"] = 0.0 if is_rounding else gap / math.sqrt(spread)
    row = {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in row.items()}
    return row | {"verdict": verdict(row["smd_matched"])}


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
    eligible: Arms,
    balance: Sequence[Record],
    withheld: str | None,
    settings: Settings,
) -> None:
    arms, least, most = arms_of(settings.estimand), settings.min_matched_share, settings.max_smd
    share = sum(matched[arm] for arm in arms) / sum(eligible[arm] for arm in arms)
    failures = []
    if least is not None and share < least:
        failures.append(f"the matched share is {share:.4g}, below min_matched_share ({least:g})")
    if most is not None:
        worst = max(balance, key=lambda row: imbalance_of(row) or 0)
        if not any(matched):
            failures.append("nothing matched, so max_smd cannot be met")
        elif (smd := imbalance_of(worst) or 0) > most:
            failures.append(
                f"the standardized difference of {worst['covariate']!r} is {smd:.3g}, above "
                f"max_smd ({most:g})"
            )
    if withheld and (least is not None or most is not None):
        failures.append("the arms do not overlap, so there is no estimate")
    if failures:
        raise GateError(f"A quality gate failed: {' and '.join(failures)}. Nothing was stored.")
