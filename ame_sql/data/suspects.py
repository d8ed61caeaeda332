"""Finds the columns that 'all' took for covariates, but that look measured after the treatment.

Matching on such a column hides the effect, and leaving out a true confounder invents one. Only
the user knows which it is, so the run stops. A column that the user named is never in doubt.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ame_sql.data.raw import RawUnits
from ame_sql.data.roles import Columns
from ame_sql.data.sample import Floats, download, draw_cuts, sample_of
from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.db.values import nested
from ame_sql.errors import Checks, InputError, listing

_UNITS_PER_ARM = 1_000
_LEAST_PER_ARM, _LEAST_FOR_OUTCOME, _LEAST_EVENTS = 20, 100, 10  # to judge by
_MOST_BINS, _UNITS_PER_BIN = 50, 5
_CLASSES_EXPLAINED, _RANKS_EXPLAINED = 0.9, 0.98  # of the variance, to be all but determined
_CLEAR_SHIFT = 4.0  # standard errors
_LEAST_FILLED, _STRAYS = 15, 0.02  # values expected in an arm, and the share of those that is none
_UNIFORM = 0.95  # of an arm's units, that have one value


def screen_units(db: Database, units: Units) -> Units:
    columns, outcome = units.columns, units.outcome
    if not (covariates := units.book.where(lambda c: c.name in columns.implied)):
        return units
    sample = sample_of(db, units, _UNITS_PER_ARM)
    codes = np.where(sample.gaps(units.book), np.nan, sample.codes)
    values = {c.name: sample.raw.get(c.ordinal, codes[c.ordinal]) for c in covariates}
    has_classes = bool(outcome and outcome.type != "continuous")
    screen = _Screen(columns, sample.treated.astype(int), sample.y, has_classes, units.table.rows)
    notes = screen.check(values)
    return replace(units, encoding=replace(units.encoding, notes=[*units.encoding.notes, *notes]))


def screen_raw_units(db: Database, units: RawUnits) -> RawUnits:
    columns = units.columns
    if not (features := [f.as_measure() for f in units.features if f.name in columns.implied]):
        return units
    assert columns.id
    found = download(
        db,
        "data/raw_sample",
        rows=nested(db.sql("data/raw_usable", table=units.table)),
        features=features,
        units=units,
        cuts=draw_cuts(columns.id, units.sizes, _UNITS_PER_ARM),
    )
    values = {}
    for at, feature in enumerate(features):
        own = found[f"f{at}"].astype(float)
        values[feature.name] = np.where(own == 0, np.nan, own) if feature.is_coded else own
    screen = _Screen(columns, found["arm"], found["y"], units.is_binary, units.table.rows)
    notes = screen.check(values)
    return replace(units, notes=[*units.notes, *notes])


@dataclass(frozen=True)
class _Screen:
    """A seeded sample of the units."""

    columns: Columns
    arms: Floats
    y: Floats
    has_classes: bool
    n_rows: int  # of the source

    def check(self, covariates: Mapping[str, Floats]) -> list[str]:
        """Refuse the suspects among these values, in which NaN is NULL. Gives any notes."""
        if self._sizes.min() < _LEAST_PER_ARM:
            return []
        deciding, counters, suspects = [], [], defaultdict[str, list[str]](list)
        treatment, outcome = self.columns.treatment.name, self.columns.outcome
        measures = {c.name for c in self.columns.covariates if c.is_number or c.is_time}
        for name, values in covariates.items():
            levels = np.unique(values, return_inverse=True)[1]
            cells = _binned(values, levels) if name in measures else levels
            gives_arm = _explained(cells, self._arm_targets) >= _CLASSES_EXPLAINED
            if self._fills_one_arm(values):
                suspects[f"being filled for only one arm of {treatment!r}"].append(name)
            elif gives_arm and self._is_uniform_in_an_arm(levels):
                suspects[f"all but determining the treatment {treatment!r}"].append(name)
            elif gives_arm and name in measures and self._counts_rows(values, levels):
                counters.append(name)
            elif gives_arm:  # as by a cutoff: a true confounder, so it must not be left out
                deciding.append(name)
            elif outcome and self._restates_outcome(cells):
                suspects[f"all but determining the outcome {outcome.name!r}"].append(name)
        with Checks() as checks:
            for sign, names in suspects.items():
                checks.fail(_suspects(names, sign))
            for name in counters:
                problem = f"{name!r} seems to number the rows, in the order of {treatment!r}."
                checks.fail(InputError(f"{problem} Leave it out with exclude.", exclude=[name]))
        note = (
            f"The treatment is all but determined by {listing(deciding, 10)}, so the arms hardly "
            "overlap. Exclude any of these that was measured after the treatment."
        )
        return [note] * bool(deciding)

    @cached_property
    def _sizes(self) -> Floats:
        return np.bincount(self.arms, minlength=2)

    @cached_property
    def _arm_targets(self) -> Floats:
        return _indicators(self.arms)

    @cached_property
    def _outcome_targets(self) -> Floats | None:
        """An indicator for each class, or else ranks, so that no outlier decides."""
        _, levels, sizes = np.unique(self.y, return_inverse=True, return_counts=True)
        if len(levels) < _LEAST_FOR_OUTCOME or len(levels) - sizes.max() < _LEAST_EVENTS:
            return None
        ranks = _ranks(levels)
        return _indicators(levels) if self.has_classes else (ranks - ranks.mean())[None]

    def _fills_one_arm(self, values: Floats) -> bool:
        filled = np.bincount(self.arms, ~np.isnan(values))
        expected = (filled / self._sizes).max() * self._sizes
        is_empty = (expected >= _LEAST_FILLED) & (filled <= _STRAYS * expected)
        return bool(is_empty.any() and filled.max() >= _LEAST_FILLED)

    def _is_uniform_in_an_arm(self, levels: Floats) -> bool:
        """As a discount is 0 for all controls."""
        return any(
            np.bincount(levels[self.arms == arm]).max() >= _UNIFORM * size
            for arm, size in enumerate(self._sizes)
        )

    def _counts_rows(self, values: Floats, levels: Floats) -> bool:
        is_distinct = levels.max() + 1 == len(levels)
        return bool(is_distinct and not (values % 1).any() and np.ptp(values) < 2 * self.n_rows)

    def _restates_outcome(self, cells: Floats) -> bool:
        """An earlier outcome may predict as well, but it leaves the effect in the residuals."""
        least = _CLASSES_EXPLAINED if self.has_classes else _RANKS_EXPLAINED
        if (targets := self._outcome_targets) is None or _explained(cells, targets) < least:
            return False
        scores = _residuals(cells, targets)[-1] * _residuals(cells, self._arm_targets)[0]
        return bool(abs(scores.sum()) <= _CLEAR_SHIFT * np.linalg.norm(scores) + 1e-9)


def _suspects(names: list[str], sign: str) -> InputError:
    return InputError(
        f"Likely measured after the treatment, for {sign}: {listing(names, len(names))}. Leave "
        "such a column out with exclude. If it was settled before, it may be a confounder: keep "
        "it by naming it in covariates, beside 'all'.",
        exclude=names,
    )


def _ranks(levels: Floats) -> Floats:
    """From 0 to 1; ties share the middle of theirs."""
    sizes = np.bincount(levels)
    return np.asarray((sizes.cumsum() - sizes / 2)[levels] / len(levels))


def _binned(values: Floats, levels: Floats) -> Floats:
    """Bins of about equal size. NULL has its own, as has a value that would fill one."""
    count = min(_MOST_BINS, len(levels) // _UNITS_PER_BIN)
    is_apart = np.isnan(values) | (np.bincount(levels)[levels] * count >= len(levels))
    return np.where(is_apart, count + levels, (_ranks(levels) * count).astype(int))


def _indicators(levels: Floats) -> Floats:
    indicators = np.equal.outer(np.arange(levels.max() + 1), levels)
    return np.asarray(indicators - indicators.mean(axis=1, keepdims=True))


def _residuals(cells: Floats, targets: Floats) -> Floats:
    """Of each centred target, from its mean over the other units of a cell."""
    others = np.maximum(np.bincount(cells) - 1, 1)[cells]
    return np.array([row - (np.bincount(cells, row)[cells] - row) / others for row in targets])


def _explained(cells: Floats, targets: Floats) -> float:
    return float(1 - np.square(_residuals(cells, targets)).sum() / np.square(targets).sum())
