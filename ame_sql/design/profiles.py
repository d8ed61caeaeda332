"""Balance on any column, from its sums by arm, by whether matched, and by level."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ame_sql.data.codebook import Covariate
from ame_sql.data.levels import Label
from ame_sql.data.sample import Floats, download
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Table
from ame_sql.design.balance import Moments, balance_row, level_text, moments_of, verdict

UNMATCHED_COLUMNS = {
    **dict.fromkeys(["covariate", "level"], str),
    **dict.fromkeys(["mean_matched", "mean_unmatched", "smd"], float),
    **dict.fromkeys(["n_matched", "n_unmatched"], int),
    "verdict": str,
}
ECDF_COLUMNS = dict.fromkeys(["ecdf_before", "ecdf_after"], float)
STATUSES = ("missing", "holdout", "trimmed", "unmatched", "matched")
_BUCKETS_IN_AN_SD = 4_000
_SUMS = ("n0", "n1", "n2", "w0", "w1", "w2", "squares")


@dataclass(frozen=True)
class Variable:
    """A measure, or with `labels` a category. It is a covariate of `codes` or a plain column."""

    name: str
    table: Name  # has `unit_id`
    covariate: Covariate | None = None
    column: Column | None = None
    labels: Sequence[Label] | None = None  # of the values 1, 2, ...
    texts: Sequence[str] = ()  # a plain column's levels, as the engine prints them
    origin: float = 0.0  # subtracted before squaring, to keep precision
    is_binary: bool = False  # a measure that is 0 or 1
    is_values_of_bins: bool = False  # a measure whose bins are the next variable


def outcome_label(name: object, positive: object) -> str:
    """With its event, if one was named: "lowers renewed" would mislead where that is "no"."""
    return f"{name}" if positive is None else f"{name} = {positive}"


def gather(
    db: Database, units: Name, variables: Sequence[Variable], *, is_for_model: bool = False
) -> Table:
    others = dict.fromkeys(v.table for v in variables if v.table != units)
    return db.create(
        "inference/variables",
        units=units,
        others=list(others),
        variables=variables,
        is_for_model=is_for_model,
    )


def weighted_rows(
    db: Database, units: Name, variables: Sequence[Variable], *, with_outcome: bool
) -> dict[str, Floats]:
    """`group_id`, `treated`, `weight` and v0, v1, ... of each unit that has a weight."""
    table = gather(db, units, variables, is_for_model=True)
    return download(
        db, "inference/rows", table=table, count=len(variables), with_outcome=with_outcome
    )


@dataclass(frozen=True)
class Profile:
    """A *sample* below is [weight, weighted x, weighted x squared, squared weight; level]."""

    variable: Variable
    table: Table
    ordinal: int
    sums: Floats  # [arm, matched, one of _SUMS, level]

    def counted(self, arm: int, matched: Sequence[int] = (0, 1)) -> Floats:
        """A sample in which every unit weighs 1."""
        return np.asarray(self.sums[arm, list(matched)].sum(axis=0)[[0, 1, 2, 0]])

    @property
    def before(self) -> list[Floats]:
        return [self.counted(arm) for arm in (0, 1)]

    @property
    def after(self) -> list[Floats]:
        return [self.sums[arm, 1, 3:] for arm in (0, 1)]

    def lines(self, *samples: Floats) -> Iterator[tuple[str | None, list[Moments]]]:
        """A measure's moments in each sample, then those of each level that occurs."""
        labels = self.variable.labels
        if labels is None:
            corrects = not self.variable.is_binary  # a 0/1 column's variance is p(1 - p)
            yield None, [moments_of(s[:3, 1:], s[3, 1] * corrects) for s in samples]
        shares = [(s[0] / (s[0].sum() or math.nan)).tolist() for s in samples]
        for code, label in [*enumerate(labels or (), 1), (0, None)]:
            if any(sample[0, code] for sample in samples):
                yield level_text(label), [Moments(s[code], s[code] * (1 - s[code])) for s in shares]


def profiles(db: Database, units: Name, variables: Sequence[Variable]) -> Iterator[Profile]:
    table = gather(db, units, variables)
    for ordinal, variable in enumerate(variables):
        found = db.arrays("inference/moments", table=table, ordinal=ordinal, variable=variable)
        levels = 1 if variable.labels is None else len(variable.labels)
        sums = np.zeros((2, 2, len(_SUMS), levels + 1))
        for at, name in enumerate(_SUMS):
            sums[found["arm"], found["matched"], at, found["level"]] = found[name]
        yield Profile(variable, table, ordinal, sums)


def balance_rows(
    db: Database, profile: Profile, targets: Sequence[int], *, with_ecdf: bool
) -> Iterator[Record]:
    variable = profile.variable
    if variable.is_values_of_bins:  # the bins' own rows say how many are missing
        lines = [next(profile.lines(*profile.before, *profile.after))]
    else:
        lines = list(profile.lines(*profile.before, *profile.after))
    for level, moments in lines:
        origin = variable.origin if level is None else 0.0
        is_measure = level is None and not variable.is_binary
        row = balance_row(
            variable.name, level, moments[:2], moments[2:], targets, origin, is_measure
        )
        if with_ecdf and is_measure:
            row |= _ecdf(db, profile)
        elif with_ecdf:
            gaps = (abs(moments[at].mean - moments[at + 1].mean) for at in (0, 2))
            row |= dict(zip(ECDF_COLUMNS, gaps, strict=True))
        yield row


def _ecdf(db: Database, profile: Profile) -> Record:
    totals = {
        when: [float(sample[0, 1]) for sample in getattr(profile, when)]
        for when in ("before", "after")
    }
    steps = {when: [-1 / (n[0] or 1), 1 / (n[1] or 1)] for when, n in totals.items()}
    whole = moments_of((profile.counted(0) + profile.counted(1))[:3, 1:], 0)
    if math.isnan(whole.mean):
        return {}
    found = db.record(
        "inference/ecdf",
        table=profile.table,
        ordinal=profile.ordinal,
        steps=steps,
        centre=whole.mean + profile.variable.origin,
        width=math.sqrt(whole.variance or 1) / _BUCKETS_IN_AN_SD,
    )
    # A running sum leaves rounding error where the eCDFs agree.
    gaps = {f"ecdf_{when}": all(n) and found[f"ecdf_{when}"] for when, n in totals.items()}
    return {name: None if gap is False else gap * (gap > 1e-10) for name, gap in gaps.items()}


def unmatched_rows(profile: Profile, arm: int) -> Iterator[Record]:
    """The unmatched less the matched, over the SD of the whole arm."""
    variable = profile.variable
    matched, left = profile.counted(arm, [1]), profile.counted(arm, [0])
    for level, (whole, *parts) in profile.lines(profile.counted(arm), matched, left):
        if level is not None and variable.is_values_of_bins:
            return
        origin = variable.origin if level is None else 0.0
        row = balance_row(variable.name, level, [whole, whole], parts, (1, 1), origin)
        yield row | {
            "mean_matched": row["mean_control_after"],
            "mean_unmatched": row["mean_treated_after"],
            "smd": row["smd_after"],
            "verdict": verdict(row["smd_after"]),
            "n_matched": int(matched[0].sum()),
            "n_unmatched": int(left[0].sum()),
        }
