"""The columns that a model or a rule may use, and their values.

Values are kept exactly as the source has them, since a rule's thresholds go back into its SQL.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ame_sql.data import limits
from ame_sql.data.bins import make_bins
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Sql
from ame_sql.errors import InputError, suggestion
from ame_sql.sources.source import places_of

if TYPE_CHECKING:
    import pandas as pd

_FEW_VALUES = 255  # a number with more is a measure


@dataclass(frozen=True)
class Feature:
    """Coded, it comes to Python as the place of its value or bin from 1, and 0 for NULL.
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

    def as_measure(self) -> "Feature":
        return self if self.is_category else replace(self, values=None)


def describe(
    db: Database,
    rows: Name | Sql,
    columns: Sequence[Column],
    categorical: Collection[str],
    held: "pd.DataFrame | None" = None,
) -> list[Feature]:
    """Rows that are `held` in Python already need no statement."""

    def distinct(column: Column) -> list[Any]:
        most = max(limits.FEATURE_LEVELS, _FEW_VALUES) + 2
        if held is None:
            found = db.records("policy/values", rows=rows, column=column, most=most)
            return [row["value"] for row in found]
        import pandas as pd

        own = held[column.ref.name]
        is_null = own.isna().to_numpy()
        values = np.sort(pd.unique(own.to_numpy()[~is_null]))
        ends = values if len(values) <= most else np.append(values[:most], values[-1])
        return [*ends.tolist(), *[None] * bool(is_null.any())]

    return [_describe(column, distinct(column), column.name in categorical) for column in columns]


def _describe(column: Column, found: Sequence[Any], is_listed: bool) -> Feature:
    """`found` has more values than any limit, or all of them; and any NULL or infinity."""
    is_category = is_listed or not (column.is_number or column.is_time)
    most = limits.FEATURE_LEVELS if is_category else _FEW_VALUES
    values = [value for value in found if value is not None]
    if math.inf in values or -math.inf in values:
        raise InputError(f"{column.name!r} has infinite values. Make them NULL, or cap them.")
    if is_category and len(values) > most:
        raise InputError(
            f"{column.name!r} has over {most:,} categories. Coarsen it in a query, or leave it out."
        )
    known = sorted(values) if len(values) <= most else None
    return Feature(column, is_category, len(values) < len(found), known)


def with_bins(db: Database, rows: Sql, features: Sequence[Feature], bins: Any) -> list[Feature]:
    """Bin the columns of a mapping; or, given a count, every number with more values than that."""
    if isinstance(bins, int):
        many = (f for f in features if not f.is_category and (f.n_codes > bins or not f.is_coded))
        bins = {feature.name: bins for feature in many}
    binned, names = list(features), [feature.name for feature in features]
    for name, asked in (bins or {}).items():
        if not (places := places_of(name, names)):
            raise InputError(f"bins: {name!r} is not a feature. {suggestion(name, names)}")
        feature = features[places[0]]
        if feature.is_category:
            raise InputError(f"bins: {name!r} is read as categories, so it cannot be binned.")
        cuts = make_bins(db, rows, feature.column, asked).cuts
        binned[places[0]] = replace(feature, values=None, bins=cuts)
    return binned
