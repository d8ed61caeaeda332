"""Units in Python: a bounded sample to fit a model on, and batches of narrow numeric arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ame_sql.data.codebook import Codebook
from ame_sql.data.levels import Label
from ame_sql.data.responses import Outcome
from ame_sql.data.units import Arms, Units
from ame_sql.db.database import Database
from ame_sql.db.duck import local_duckdb
from ame_sql.db.values import Column, Name, Sql, Table, nested
from ame_sql.sources.files.paths import verbatim
from ame_sql.sources.files.readers import scratch_file

Floats = NDArray[Any]
Arrays = Mapping[str, NDArray[Any]]
_BATCH_CELLS = 5_000_000
_ROWS_FOR_QUANTILES = 1_000  # of each arm


@dataclass(frozen=True)
class Values:
    """Rows of covariates as a model reads them: each has a code, and a number its value too."""

    codes: NDArray[np.int32]  # [covariate, row]; from 1, and 0 for NULL
    raw: dict[int, Floats]  # by the index of a covariate that is a number; NaN for NULL

    @classmethod
    def of(cls, columns: Sequence[Floats], are_categories: Sequence[bool]) -> Values:
        """From each category's codes and each number's values. NaN is NULL in either."""
        codes, raw = np.empty((len(columns), len(columns[0])), dtype=np.int32), {}
        for index, (column, is_category) in enumerate(zip(columns, are_categories, strict=True)):
            codes[index] = np.nan_to_num(column) if is_category else ~np.isnan(column)
            if not is_category:
                raw[index] = column
        return Values(codes, raw)

    def __len__(self) -> int:
        return int(self.codes.shape[1])


@dataclass(frozen=True)
class Sample(Values):
    """Units in an order that depends on their content alone; covariates in codebook order."""

    treated: NDArray[np.bool_]
    y: Floats
    labels: Sequence[Sequence[Label]]  # [covariate][code - 1]
    outcome: Outcome | None
    further: Mapping[str, Floats] = field(default_factory=dict)  # outcomes, by their columns
    clusters: NDArray[np.int64] | None = None

    def __getitem__(self, rows: Any) -> Self:
        return replace(
            self,
            codes=self.codes[:, rows]
            if isinstance(rows, slice) and not rows.step
            else self.codes.take(np.arange(len(self))[rows], axis=1),
            raw={index: values[rows] for index, values in self.raw.items()},
            treated=self.treated[rows],
            y=self.y[rows],
            further={column: values[rows] for column, values in self.further.items()},
            clusters=None if self.clusters is None else self.clusters[rows],
        )

    @property
    def sizes(self) -> Arms:
        return Arms(int((~self.treated).sum()), int(self.treated.sum()))

    @property
    def targets(self) -> Floats:
        return self.outcome.targets(self.y) if self.outcome else np.empty((len(self), 0))

    def gaps(self, book: Codebook) -> NDArray[np.bool_]:
        return np.equal(self.codes, [[covariate.null_code] for covariate in book])

    def even(self) -> Self:
        """As many of each arm, so that the smaller has an equal say in a quantile.
        A very small arm is repeated."""
        size = max(min(self.sizes), min(max(self.sizes), _ROWS_FOR_QUANTILES))
        arms = (np.flatnonzero(self.treated == arm) for arm in (1, 0))
        return self[np.concatenate([np.resize(rows, size) for rows in arms if len(rows)])]

    def arms(self) -> tuple[Self, Self]:
        return self[~self.treated], self[self.treated]

    def by_outcome(self, further: Sequence[Outcome]) -> list[Self]:
        """This sample, and a copy for each further outcome that it has."""
        known = (each for each in further if each.column in self.further)
        return [self, *(replace(self, y=self.further[o.column], outcome=o) for o in known)]

    def cluster_level(self) -> frozenset[int]:
        """The covariates that are constant within clusters."""
        if self.clusters is None:
            return frozenset()
        _, first, index = np.unique(self.clusters, return_index=True, return_inverse=True)
        columns = {
            ordinal: self.raw.get(ordinal, codes) for ordinal, codes in enumerate(self.codes)
        }
        return frozenset(
            ordinal
            for ordinal, values in columns.items()
            if len(first) < len(self)
            and np.array_equal(values, values[first][index], equal_nan=True)
        )


def sample_of(db: Database, units: Units, most: int) -> Sample:
    """The usable units of each arm: all of them, or about `most`."""
    assert units.columns.id
    return fetch(db, units, Arms(*draw_cuts(units.columns.id, units.usable, most)))


def draw_cuts(id: Column, sizes: Iterable[int], most: int) -> list[int]:
    """For arms of these sizes, the draws at or below which lie about `most` units of each."""
    draws = 2**32 if id.is_number else 2**60
    return [draws * most // max(size, most) for size in sizes]


def fetch(db: Database, units: Units, cuts: Arms | None, *, is_holdout: bool = False) -> Sample:
    found = db.arrays("data/sample", units=units, cuts=cuts, is_holdout=is_holdout)
    order = np.argsort(found["draw"])
    sample = to_sample({name: column[order] for name, column in found.items()}, units)
    draws = found["draw"][order]
    return sample if np.diff(draws).all() else sample[_order(sample, draws)]


def to_sample(found: Mapping[str, NDArray[Any]], units: Units) -> Sample:
    further = {o.column: found[o.column] for o in units.further if o.column in found}
    return replace(unpack(found, units.book), outcome=units.outcome, further=further)


def unpack(found: Mapping[str, NDArray[Any]], book: Codebook) -> Sample:
    """From fetched columns: treated, y, and the keys and raw values."""
    return Sample(
        np.array([c.codes_in(found[f"k{c.word}"]) for c in book], dtype=np.int32),
        {c.ordinal: found[f"r{c.ordinal}"] for c in book.binned},
        found["treated"] == 1,
        found["y"],
        [covariate.labels for covariate in book],
        None,
        clusters=found.get("cluster_id"),
    )


def _order(sample: Sample, draws: NDArray[np.int64]) -> NDArray[np.intp]:
    """By draw. Without ids to tell rows apart, by outcome and then by how common each level is,
    which does not change when categories are renamed."""
    frequencies = [np.bincount(codes)[codes] for codes in sample.codes]
    return np.lexsort([*sample.raw.values(), *sample.codes, *frequencies, sample.y, draws])


def download(db: Database, template: str, **values: Any) -> dict[str, NDArray[Any]]:
    return db.local().arrays("db/copy", select=db.extract(db.sql(template, **values)))


def upload(db: Database, batches: Iterable[Arrays]) -> Table:
    """A scratch table of one or more batches of columns."""
    table = None
    for batch in batches:
        with local_duckdb(db).showing(dict(batch)) as rows:
            part = db.ingest(db.local().sql("db/all", relation=rows))
        if table is None:
            table = part
        else:
            db.insert(table, "db/all", relation=part)
            db.discard(part)
    assert table
    return table


def in_batches(db: Database, units: Units, width: int) -> Iterator[tuple[Arrays, Sample]]:
    """Every usable, numbered unit, with its `ordinal` and `draw`, in batches that stay small at
    `width` columns."""
    count = 1 + sum(units.usable) * max(width, len(units.book.names)) // _BATCH_CELLS
    table = db.create("data/batch", units=units, count=count)
    for found in in_runs(db, db.sql("db/all", relation=table), "batch", range(count)):
        yield found, to_sample(found, units)
    db.discard(table)


def in_runs(db: Database, select: Sql, key: str, starts: range) -> Iterator[Arrays]:
    """A query's rows, a run of `key` at a time. In that order, they cost about one scan."""
    local, rows = local_duckdb(db), nested(select)
    # A local table or file skips to a run. A server would scan the whole table for each.
    if local is not db:
        path = scratch_file(local)
        local.execute("files/write_parquet", select=db.extract(select), path=str(path))
        rows = local.sql("files/parquet", paths=[verbatim(path)], is_partitioned=False)
    for start in starts:
        run = {"key": Name(key), "start": start, "stop": start + starts.step}
        if len((found := local.arrays("data/run", rows=rows, **run))[key]):
            yield found
