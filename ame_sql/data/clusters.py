"""Finds the column by whose levels the treatment was given, such as a store or a school."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ame_sql.data.roles import Columns
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Record, Sql, nested
from ame_sql.errors import InputError, listing
from ame_sql.sources.source import Source

_FIRST_ROWS = 4_000
_COLUMNS_AT_ONCE = 100
_LEAST_LEVELS = 5  # in each arm
_LEAST_SIZE = 1.5  # rows to a level, in each arm
_LEAST_EVIDENCE = 20.0  # minus the log of the chance that no level would have both arms
_ALIKE = 1.5  # a column with fewer times as many levels as another is no finer, but for ties


class _Spread(NamedTuple):
    """How a column's levels fall into the arms; see sql/data/clusters.sql."""

    column: Column
    arms: Sequence[Record]

    @property
    def levels(self) -> int:
        return sum(arm["n_levels"] for arm in self.arms)

    @property
    def is_nested(self) -> bool:
        """Is the treatment constant within each level?"""
        return all(arm["arm"] is not None for arm in self.arms)

    @property
    def repeats(self) -> bool:
        return any(arm["n_rows"] > arm["n_levels"] for arm in self.arms)

    @property
    def is_cutoff(self) -> bool:
        """Is it a measure on which one arm lies beyond the other?"""
        lows, highs = ([arm[end] for arm in self.arms] for end in ("low", "high"))
        return None not in lows and bool(max(lows) > min(highs))

    @property
    def is_cluster(self) -> bool:
        sizes = [(arm["n_rows"], arm["n_levels"]) for arm in self.arms]
        total = sum(rows for rows, _ in sizes)
        return (
            self.is_nested
            and all(_LEAST_LEVELS <= levels <= rows / _LEAST_SIZE for rows, levels in sizes)
            and sum((n - levels) * math.log(total / n) for n, levels in sizes) > _LEAST_EVIDENCE
            and not self.is_cutoff
        )


def settle_cluster(
    source: Source, columns: Columns, asked: str | bool | None
) -> tuple[Source, Columns, list[str]]:
    """The source to read from now on, its columns, and notes for the summary."""
    if asked is False:
        return source, columns, []
    source = _searchable(source, columns)
    return source, *_with_cluster(source, columns)


def _searchable(source: Source, columns: Columns) -> Source:
    """A query or a view may be slow or volatile, and a stream gives its rows only once. So these
    are read once, for all the columns that may be needed."""
    if source.is_remote and not columns.cluster:
        source = _screened(source, columns)
    is_in_memory = source.is_local and source.label in ("DataFrame", "Table")
    if source.rescans or source.kind == "file" or is_in_memory:
        return source
    needed = [*columns.used, *([] if columns.cluster else _candidates(source, columns))]
    copied = list({column.ref: column for column in needed}.values())
    aliases = {column.ref: column.ref for column in copied}
    return replace(source, relation=source.select(copied), originals=aliases, is_copy=True)


def _with_cluster(source: Source, columns: Columns) -> tuple[Columns, list[str]]:
    """The columns with their cluster, named or found, and what the summary should say of it.

    No unit of the other arm shares a cluster in which the treatment is constant, so such a column
    leaves the covariates. One that may be an amount, such as a store's size, stays.
    """
    free = [c for c in columns.covariates if c.name not in columns.exact]
    measures = [
        c
        for c in columns.covariates
        if (c.is_number or c.is_time) and c.name not in columns.categorical
    ]
    if columns.cluster:
        (chosen,) = found = list(_spreads(source, columns.treatment, [columns.cluster], ()))
        note = f"Errors are clustered by {chosen.column.name!r} ({chosen.levels:,} clusters)."
    else:
        first = _spreads(source, columns.treatment, _candidates(source, columns), (), _FIRST_ROWS)
        left = [each.column for each in first if each.is_nested and each.repeats]
        found = [s for s in _spreads(source, columns.treatment, left, measures) if s.is_cluster]
        if not found:
            return columns, []
        chosen = _coarsest(found, measures)
        note = (
            f"The treatment never varies within the {chosen.levels:,} levels of "
            f"{chosen.column.name!r}, so errors are clustered by it. cluster=False turns this off."
        )
    labels = {each.column.ref for each in found if each.column not in measures and each.is_nested}
    if chosen.column.kind not in ("float", "decimal") and chosen.is_nested:
        labels.add(chosen.column.ref)
    leaving = [column for column in free if column.ref in labels]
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


def _screened(source: Source, columns: Columns) -> Source:
    """Without the further columns that the first rows rule out, so that those are never copied."""
    used = {column.ref for column in columns.used}
    if others := [column for column in _candidates(source, columns) if column.ref not in used]:
        head = source.first_rows([columns.treatment, *others], _FIRST_ROWS)
        spreads = _spreads(head, columns.treatment, others, ())
        used |= {each.column.ref for each in spreads if each.is_nested and each.repeats}
    return replace(source, columns=[column for column in source.columns if column.ref in used])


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
        and column.ref not in source.problems
        and column.kind not in ("boolean", "duration", "money")
    ]


def _coarsest(found: Sequence[_Spread], measures: Sequence[Column]) -> _Spread:
    """A store's size has about as many levels as its id, which is the better name for them."""
    found = [each for each in found if each.column.kind not in ("float", "decimal")] or found
    fewest = min(each.levels for each in found)
    alike = [each for each in found if each.levels < _ALIKE * fewest]
    return min(alike, key=lambda each: (each.column in measures, -each.levels))


def _spreads(
    source: Source,
    treatment: Column,
    columns: Sequence[Column],
    measures: Sequence[Column],
    most: int | None = None,
) -> Iterator[_Spread]:
    """Over all rows, or about the `most` first."""
    db: Database = source.db.local() if source.is_local and not source.is_copy else source.db
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        batch = columns[start : start + _COLUMNS_AT_ONCE]
        rows: Name | Sql = nested(source.query([treatment, *batch]))
        if most:
            rows = nested(db.sql("data/first_rows", rows=rows, treatment=treatment, most=most))
        found = db.records(
            "data/clusters", rows=rows, treatment=treatment, columns=batch, measures=measures
        )
        for place, column in enumerate(batch):
            yield _Spread(column, [row for row in found if row["place"] == place])
