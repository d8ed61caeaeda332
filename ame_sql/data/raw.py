"""Units whose covariates keep the source's own values, for `aipw` and for rules.

A rule's thresholds go back into its SQL, so these values are neither centred nor packed.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ame_sql.data import limits
from ame_sql.data.bins import make_bins
from ame_sql.data.clusters import settle_cluster
from ame_sql.data.levels import (
    Category,
    Label,
    Tally,
    aside_notes,
    check_not_amounts,
    spelling,
    why_unfit,
)
from ame_sql.data.responses import Responses, coded_responses, no_event, read_responses
from ame_sql.data.roles import Columns, score_columns
from ame_sql.data.sample import Floats, Values
from ame_sql.data.units import check_ids, no_covariates, salt
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Sql, Table, nested
from ame_sql.errors import Checks, InputError, listing, suggestion
from ame_sql.settings.common import check_outcomes, missing_notes
from ame_sql.settings.policy import Aipw
from ame_sql.sources.source import Source, ordinals_of

if TYPE_CHECKING:
    import pandas as pd

TWO_ARMS = ("control", "treat")
_FEW_VALUES = 255  # a number with more is a measure


@dataclass(frozen=True)
class RawUnits:
    table: Table  # of the query data/raw_units
    columns: Columns
    arms: Sequence[Label]  # control first; 0 and 1 where there are two
    sizes: Sequence[int]  # each arm's usable units
    is_binary: bool  # of the outcome
    notes: Sequence[str]
    features: Sequence[RawColumn] = ()  # the covariates, if a model is to be fitted

    @property
    def names(self) -> Sequence[str]:
        return TWO_ARMS if len(self.arms) == 2 else [spelling(arm) for arm in self.arms]


def read_raw_units(source: Source, settings: Aipw) -> RawUnits:
    db, columns = source.db, score_columns(source, settings)
    with db.atomic():
        columns, notes = settle_cluster(source, columns, settings.cluster)
        assert columns.id
        rows = source.select(columns.used)
        tally = Tally(db, rows, [Category(c) for c in coded_responses(columns, settings)])
        if not tally.rows:
            raise InputError("The source has no rows.")
        responses = read_responses(tally, columns, settings)
        _check_fit(tally, columns, responses)
        check_ids(db, rows, columns.id, columns.id.ref, source)
        folding: Record = {"salt": salt(settings.seed), "folds": settings.folds}
        table = db.create(
            "data/raw_units", rows=rows, columns=columns, responses=responses, **folding
        )
    arms = responses.arm_labels
    found = db.records("data/raw_counts", table=table, columns=columns, arms=range(len(arms)))
    counts = {row["arm"]: row for row in found if row["arm"] is not None}
    totals = {
        name: (max if name.endswith("largest") else sum)([r[name] or 0 for r in counts.values()])
        for name in found[0]
    }
    _check_values(totals, columns, settings)
    sizes = [counts[arm]["n_usable"] if arm in counts else 0 for arm in range(len(arms))]
    if min(sizes) < 2:
        raise InputError(
            f"The arm {arms[sizes.index(min(sizes))]!r} of {columns.treatment.name!r} has "
            f"{min(sizes)} usable unit(s). Check treatment, and any rows dropped as missing."
        )
    lacking = table.rows - totals["n_rows"], totals["n_no_outcome"]
    notes += missing_notes(*lacking, settings.missing_outcome)
    units = RawUnits(table, columns, arms, sizes, not totals["n_not_binary"], notes)
    return units if settings.propensity and settings.predictions else _with_features(db, units)


def _with_features(db: Database, units: RawUnits) -> RawUnits:
    """Describes the covariates, and sets aside those of 'all' that cannot be one."""
    rows, columns = nested(db.sql("data/raw_usable", table=units.table)), units.columns
    features, unfit = [], dict[Column, str]()
    with Checks() as checks:
        for column in columns.covariates:
            is_listed = column.name in columns.categorical
            found = _distinct(db, rows, column, is_listed, limits.LEVELS)
            with checks.noting():
                is_implied = column.name in columns.implied and not is_listed
                if is_implied and (reason := _why_unfit(db, rows, column, found)):
                    unfit[column] = reason
                else:
                    features.append(_describe(column, found, is_listed, limits.LEVELS))
    if not features:
        raise no_covariates(unfit)
    notes = [*units.notes, *aside_notes(unfit)]
    return replace(units, columns=columns.without(unfit), features=features, notes=notes)


def _why_unfit(db: Database, rows: Sql, column: Column, found: Sequence[Any]) -> str | None:
    if len(found) == 1:
        return "constant"
    is_few = len(found) <= limits.LEVELS_UNASKED and column.kind != "other"
    if is_few or column.is_number or column.is_time:
        return None
    return why_unfit(Tally(db, rows, [Category(column)]), column)


def _check_fit(tally: Tally, columns: Columns, responses: Responses) -> None:
    """The outcome must be one number, and the user's own columns must fit the arms."""
    arms, outcome = responses.arm_labels, responses.outcome
    if columns.outcome and outcome and outcome.classes:
        raise no_event(outcome.name, tally.levels(columns.outcome))
    counts = {"propensity": len(columns.propensity), "predictions": len(columns.predictions)}
    for option, count in counts.items():
        if count not in (0, len(arms)) and (option, count, len(arms)) != ("propensity", 1, 2):
            raise InputError(
                f"{option} names {count} column(s). Give one for each arm, in this order: "
                f"{listing(arms, limits.ACTIONS)}."
            )


def _check_values(totals: Record, columns: Columns, settings: Aipw) -> None:
    check_outcomes(settings.outcome, totals["n_no_outcome"], settings.missing_outcome)
    limits.check_magnitude(settings.outcome, totals["y_largest"])
    for arm, column in enumerate(columns.predictions):
        limits.check_magnitude(column.name, totals[f"mu{arm}_largest"])
    if bad := totals.get("bad_propensity"):
        raise InputError(
            f"propensity: {listing(settings.propensity)} must be from 0 to 1, and sum to 1 over "
            f"the arms, which fails in {bad:,} row(s). Give probabilities, with none missing."
        )
    if bad := totals.get("bad_predictions"):
        raise InputError(
            f"predictions: {listing(settings.predictions)} are NULL, NaN or infinite in {bad:,} "
            "row(s). Give every unit a prediction for each arm."
        )


@dataclass(frozen=True)
class RawColumn:
    """Coded, it comes to Python as the index of its value or bin from 1, and 0 for NULL.
    A measure comes as its value."""

    column: Column
    is_category: bool
    has_nulls: bool
    values: Sequence[Any] | None  # ascending; None for a measure or a binned column
    bins: Sequence[float] | None = None  # left-closed cut points

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def is_text(self) -> bool:
        return not (self.column.is_number or self.column.is_time)

    @property
    def is_coded(self) -> bool:
        return self.values is not None or self.bins is not None

    @property
    def cuts(self) -> Sequence[float]:
        """Where each code of a number after the first begins."""
        return self.bins or (self.values or [])[1:]

    @property
    def n_codes(self) -> int:
        return len(self.bins) + 1 if self.bins else 0 if self.values is None else len(self.values)

    def as_measure(self) -> RawColumn:
        return self if self.is_category else replace(self, values=None)


def describe(
    db: Database,
    rows: Name | Sql,
    columns: Sequence[Column],
    categorical: Collection[str],
    held: pd.DataFrame | None = None,
) -> list[RawColumn]:
    """A rule's features. Rows that are `held` in Python already need no statement."""
    levels, most = limits.FEATURE_LEVELS, limits.FEATURE_LEVELS + 2

    def distinct(column: Column) -> list[Any]:
        if held is None:
            return _distinct(db, rows, column, column.name in categorical, levels)
        import pandas as pd

        own = held[column.ref.name]
        is_null = own.isna().to_numpy()
        values = np.sort(pd.unique(own.to_numpy()[~is_null]))
        ends = values if len(values) <= most else np.append(values[:most], values[-most:])
        return [*ends.tolist(), *[None] * bool(is_null.any())]

    return [_describe(c, distinct(c), c.name in categorical, levels) for c in columns]


def _distinct(
    db: Database, rows: Name | Sql, column: Column, is_listed: bool, levels: int
) -> list[Any]:
    """A category may have so many `levels`."""
    is_measure = (column.is_number or column.is_time) and not is_listed
    most = (limits.FEATURE_LEVELS if is_measure else levels) + 2
    found = db.records("data/raw_values", rows=rows, column=column, most=most)
    return [row["value"] for row in found]


def _describe(column: Column, found: Sequence[Any], is_listed: bool, levels: int) -> RawColumn:
    """`found` has more values than any limit, or all of them; and any NULL or infinity."""
    is_category = is_listed or not (column.is_number or column.is_time)
    most = levels if is_category else _FEW_VALUES
    values = [value for value in found if value is not None]
    if math.inf in values or -math.inf in values:
        raise InputError(
            f"{column.name!r} has infinite values. Make them NULL, or cap them.",
            exclude=[column.name],
        )
    if not is_category:
        limits.check_magnitude(column.name, max(map(abs, values), default=0), is_covariate=True)
    elif not is_listed:
        check_not_amounts(column, values)
    if is_category and len(values) > most:
        raise InputError(
            f"{column.name!r} has over {most:,} categories. Coarsen it, or leave it out.",
            exclude=[column.name],
        )
    known = sorted(values) if len(values) <= most else None
    return RawColumn(column, is_category, len(values) < len(found), known)


def values_of(columns: Sequence[RawColumn], found: Mapping[str, Floats]) -> Values:
    """From the fetched columns f0, f1, ..., in which every number is a measure."""
    fetched = [found[f"f{index}"] for index in range(len(columns))]
    return Values.of(fetched, [column.is_category for column in columns])


def with_bins(db: Database, rows: Sql, features: Sequence[RawColumn], bins: Any) -> list[RawColumn]:
    """Bin the columns of a mapping; or, given a count, every number with more values than that."""
    if isinstance(bins, int):
        many = (f for f in features if not f.is_category and (f.n_codes > bins or not f.is_coded))
        bins = {feature.name: bins for feature in many}
    binned, names = list(features), [feature.name for feature in features]
    for name, asked in (bins or {}).items():
        if not (found := ordinals_of(name, names)):
            raise InputError(f"bins: {name!r} is not a feature. {suggestion(name, names)}")
        feature = features[found[0]]
        if feature.is_category:
            raise InputError(f"bins: {name!r} is read as categories, so it cannot be binned.")
        cuts = make_bins(db, rows, feature.column, asked).cuts
        binned[found[0]] = replace(feature, values=None, bins=cuts)
    return binned
