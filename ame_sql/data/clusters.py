"""Finds the column by whose levels the treatment was given, such as a store or a school."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ame_sql.data.bins import DEFAULT_BINS
from ame_sql.data.roles import Columns
from ame_sql.db.values import Column, Name, Record, Sql, nested
from ame_sql.errors import InputError, listing
from ame_sql.sources.source import Source

_FIRST_ROWS = 4_000
_COLUMNS_AT_ONCE = 100
_LEAST_LEVELS, _LEAST_IF_NAMED = 5, 2  # in each arm
_LEAST_SIZE = 1.5  # rows to a level, in each arm
_LEAST_EVIDENCE = 20.0  # minus the log of the chance that no level would have both arms
_MOST_STRAYS = 0.02  # of the smaller arm's rows, that are not in their level's usual arm
_LEAST_CHANGES = 0.4  # of arm along the sorted levels, over what a random order would give
_MOST_BANDS = 30  # a category with no more levels may be bands of a measure, in any order
_ALIKE = 1.5  # a column with fewer times as many levels as another is no finer, but for ties
_FRACTIONAL = ("float", "decimal")
_UNIT_NAMES = re.compile(
    r"(?:^|[^a-z])(?:id|code|key|no|nr|number|cluster|store|shop|branch|site|plant|office|school"
    r"|classroom|clinic|hospital|team|firm|company|account|household|village|city|county|district"
    r"|region|state|country|market|geo|dma|zip|postcode)$"
)


class _Spread(NamedTuple):
    """How a column's levels fall into the arms; see sql/data/clusters.sql."""

    column: Column
    arms: Sequence[Record]

    @property
    def levels(self) -> int:
        return sum(arm["n_levels"] for arm in self.arms)

    @property
    def repeats(self) -> int:
        return min((arm["n_rows"] - arm["n_levels"] for arm in self.arms), default=0)

    @property
    def is_nested(self) -> bool:
        """Is the treatment constant within each level, but for a few slips?"""
        strays = sum(arm["n_strays"] for arm in self.arms)
        return not strays or (len(self.arms) > 1 and strays <= _MOST_STRAYS * self.repeats)

    @property
    def may_be_cluster(self) -> bool:
        return self.is_nested and any(arm["n_rows"] > arm["n_levels"] for arm in self.arms)

    @property
    def follows_order(self) -> bool:
        """Does the treatment look derived from it, as by a cutoff or a range?"""
        by_chance = self.levels - sum(arm["n_levels"] ** 2 for arm in self.arms) / self.levels
        changes = sum(arm["n_changes"] for arm in self.arms)
        return bool(changes <= max(len(self.arms), _LEAST_CHANGES * by_chance))

    def is_cluster(self, *, is_covariate: bool) -> bool:
        """A confounder that decides the treatment looks much like a cluster. So unless its name
        says that it is one, a column must look like nothing else."""
        sizes, column = [(arm["n_rows"], arm["n_levels"]) for arm in self.arms], self.column
        total, least = sum(rows for rows, _ in sizes), _LEAST_IF_NAMED
        if not names_units(column):
            least = _LEAST_LEVELS
            is_bands = is_covariate and not _is_measure(column) and self.levels <= _MOST_BANDS
            is_amount = not is_covariate and column.kind in _FRACTIONAL
            if not sizes or is_bands or is_amount or self.follows_order:
                return False
        return (
            self.is_nested
            and all(least <= levels <= rows / _LEAST_SIZE for rows, levels in sizes)
            and sum((n - levels) * math.log(total / n) for n, levels in sizes) > _LEAST_EVIDENCE
        )


def names_units(column: Column) -> bool:
    """Is its last word one such as `store` or `id`?"""
    return bool(_UNIT_NAMES.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column.name).lower()))


def _is_measure(column: Column) -> bool:
    return (column.is_number or column.is_time) and not names_units(column)


def read_once(source: Source, columns: Columns, cluster: str | bool | None) -> Source:
    """A query or a view may be slow or volatile, and a stream gives its rows only once. So these
    are read once, for all the columns that may be needed."""
    is_in_memory = source.is_local and source.label in ("DataFrame", "Table")
    if source.rescans or source.kind == "file" or is_in_memory:
        return source
    others = _candidates(source, columns) if cluster is None else []
    needed = [*columns.used, *(_screened(source, columns, others) if source.is_remote else others)]
    # Should the id prove unusable, the copy's rows can still be numbered.
    return replace(source.copied(needed), numbered_by=needed)


def settle_cluster(
    source: Source, columns: Columns, asked: str | bool | None
) -> tuple[Columns, list[str]]:
    """The columns with their cluster, named or found, and what the summary should say of it.

    No unit of the other arm shares a cluster in which the treatment is constant, so such a column
    leaves the covariates. One that may be an amount, such as a store's size, stays.
    """
    if asked is False:
        return columns, []
    named, treatment = columns.cluster, columns.treatment
    covariates = {column.ref for column in columns.covariates}
    candidates = columns.binnable if named else _candidates(source, columns)
    first = _spreads(source, treatment, candidates, _FIRST_ROWS)
    spreads = list(_spreads(source, treatment, [s.column for s in first if s.may_be_cluster]))
    found = [
        each for each in spreads if each.is_cluster(is_covariate=each.column.ref in covariates)
    ]
    if named:
        (chosen,) = _spreads(source, treatment, [named])
        note = f"Errors are clustered by {named.name!r} ({chosen.levels:,} clusters)."
        labels = {named.ref} if chosen.is_nested and named.kind not in _FRACTIONAL else set()
    elif found:
        chosen = _coarsest(found)
        note = (
            f"The treatment was given by the {chosen.levels:,} levels of {chosen.column.name!r}, "
            "so errors are clustered by it. cluster=False turns this off."
        )
        labels = {each.column.ref for each in found if not _is_measure(each.column)}
    else:
        return columns, []
    leaving = [c for c in columns.covariates if c.ref in labels and c.name not in columns.exact]
    # No value of such a measure has both arms, but a bin of its values can.
    measures = [s.column for s in spreads if s.is_nested and s.column in columns.binnable]
    columns = replace(
        columns, bins={**dict.fromkeys(measures, DEFAULT_BINS), **(columns.bins or {})}
    )
    names = listing(column.name for column in leaving)
    if leaving and len(leaving) == len(columns.covariates):
        raise InputError(
            f"covariates: the treatment never varies within {names}, so there is nothing to match "
            "on. Name covariates that both arms share."
        )
    aside = f"Left out of the covariates, since no level has both arms: {names}."
    return replace(columns.without(leaving), cluster=chosen.column), [
        note,
        *[aside] * bool(leaving),
    ]


def _screened(source: Source, columns: Columns, candidates: Sequence[Column]) -> list[Column]:
    """The further columns that the first rows do not rule out. The rest are never copied."""
    used = {column.ref for column in columns.used}
    if not (others := [column for column in candidates if column.ref not in used]):
        return []
    head = source.first_rows([columns.treatment, *others], _FIRST_ROWS)
    return [s.column for s in _spreads(head, columns.treatment, others) if s.may_be_cluster]


def _candidates(source: Source, columns: Columns) -> list[Column]:
    """Spelled as the covariates are."""
    roles = columns.id, columns.treatment, columns.outcome, *columns.further, columns.sample_weight
    taken = {column.ref for column in roles if column}
    taken |= {column.ref for column in (*columns.propensity, *columns.predictions)}
    spelled = {column.ref: column for column in columns.covariates}
    return [
        spelled.get(column.ref, column)
        for column in source.columns
        if column.ref not in taken
        and column.ref in source.originals  # a copy has only some
        and column.ref not in source.problems
        and column.kind not in ("boolean", "duration", "money")
        and (not source.is_expanded or names_units(column))  # any label of a row repeats with it
    ]


def _coarsest(found: Sequence[_Spread]) -> _Spread:
    """A store's size has about as many levels as its id, which is the better name for them."""
    found = [each for each in found if each.column.kind not in _FRACTIONAL] or found
    fewest = min(each.levels for each in found)
    alike = [each for each in found if each.levels < _ALIKE * fewest]
    return min(alike, key=lambda each: (_is_measure(each.column), -each.levels))


def _spreads(
    source: Source,
    treatment: Column,
    columns: Sequence[Column],
    most: int | None = None,
) -> Iterator[_Spread]:
    """Over all rows, or about the `most` first."""
    db = source.reader
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        batch = columns[start : start + _COLUMNS_AT_ONCE]
        rows: Name | Sql = nested(source.query([treatment, *batch]))
        if most:
            values: Record = {"treatment": treatment, "columns": batch, "most": most}
            rows = nested(db.sql("data/first_rows", rows=rows, **values))
        found = db.records("data/clusters", rows=rows, treatment=treatment, columns=batch)
        for ordinal, column in enumerate(batch):
            yield _Spread(column, [row for row in found if row["ordinal"] == ordinal])
