"""A query's rows in Python, a run of places at a time, for about one scan in all."""

from collections.abc import Iterator

from ame_sql.data.files.paths import verbatim
from ame_sql.data.files.text import scratch_file
from ame_sql.data.transfer import Arrays
from ame_sql.db.database import Database
from ame_sql.db.values import Sql, nested


def by_place(db: Database, select: Sql, places: int, size: int) -> Iterator[Arrays]:
    """The rows have a `place` below `places`, and come roughly in its order."""
    local, rows = db.local(), nested(select)
    # A local table or file skips to a run. A server would scan the whole table for each.
    if local is not db:
        path = scratch_file(local)
        copy = db.extract(select)
        local.execute("files/write_parquet", select=copy, path=str(path), group_size=size)
        rows = local.sql("files/parquet", paths=[verbatim(path)], is_partitioned=False)
    for start in range(0, places, size):
        found = local.arrays("policy/batch", rows=rows, start=start, stop=start + size)
        if len(found["place"]):
            yield found
