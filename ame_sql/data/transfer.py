"""Narrow numeric arrays, out of the database and back in, without a Python object for each row."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from ame_sql.data.sample import Sample, to_sample
from ame_sql.data.units import Units
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Sql, Table, nested
from ame_sql.sources.files.paths import verbatim
from ame_sql.sources.files.readers import scratch_file

Arrays = Mapping[str, NDArray[Any]]
_BATCH_CELLS = 5_000_000


def download(db: Database, template: str, **values: Any) -> dict[str, NDArray[Any]]:
    return db.local().arrays("db/copy", select=db.extract(db.sql(template, **values)))


def upload(db: Database, batches: Iterable[Arrays]) -> Table:
    """A scratch table of one or more batches of columns."""
    table = None
    for batch in batches:
        with db.local().showing(dict(batch)) as rows:
            part = db.ingest(db.local().sql("db/all", relation=rows))
        if table is None:
            table = part
        else:
            db.insert(table, "db/all", relation=part)
            db.discard(part)
    assert table
    return table


def in_batches(db: Database, units: Units, width: int) -> Iterator[tuple[Arrays, Sample]]:
    """Every usable, numbered unit, with its `place` and `draw`, in batches that stay small at
    `width` columns."""
    count = 1 + sum(units.usable) * max(width, len(units.book.names)) // _BATCH_CELLS
    table = db.create("data/batch", units=units, count=count)
    for found in in_runs(db, db.sql("db/all", relation=table), "batch", range(count)):
        yield found, to_sample(found, units)
    db.discard(table)


def in_runs(db: Database, select: Sql, key: str, starts: range) -> Iterator[Arrays]:
    """A query's rows, a run of `key` at a time. In that order, they cost about one scan."""
    local, rows = db.local(), nested(select)
    # A local table or file skips to a run. A server would scan the whole table for each.
    if local is not db:
        path = scratch_file(local)
        local.execute("files/write_parquet", select=db.extract(select), path=str(path))
        rows = local.sql("files/parquet", paths=[verbatim(path)], is_partitioned=False)
    for start in starts:
        run = {"key": Name(key), "start": start, "stop": start + starts.step}
        if len((found := local.arrays("data/run", rows=rows, **run))[key]):
            yield found
