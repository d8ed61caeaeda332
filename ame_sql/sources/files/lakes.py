"""The current rows of Delta and Iceberg tables, streamed by their own libraries."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Name
from ame_sql.errors import AmeError, InputError, require
from ame_sql.sources.files.paths import LAKES, is_iceberg_metadata, lake_refusal
from ame_sql.sources.files.table import FileTable

Scan = Callable[[Sequence[str] | None], Any]  # from columns, or None for all, to an Arrow stream


class _Rows:
    """An Arrow stream that starts afresh for each statement."""

    def __init__(self, scan: Scan, columns: Sequence[str] | None) -> None:
        self._scan, self._columns = scan, columns
        self.schema = scan(columns).schema

    def __arrow_c_schema__(self) -> Any:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._scan(self._columns).__arrow_c_stream__(requested_schema)


def read_lake(db: DuckDB, kind: str, location: str) -> FileTable:
    """Every scan sees the version that is current now."""
    if kind == "Hudi":
        raise lake_refusal(location, kind)
    with _failing(kind, location):
        scan = _delta(location) if kind == "Delta" else _iceberg(location)
        whole = _Rows(scan, None)
    names = list(whole.schema.names)

    def narrowed(columns: Sequence[str]) -> Name:
        with _failing(kind, location):
            return db.register(_Rows(scan, columns or names[:1]))

    return FileTable(db.register(whole), names, {}, narrowed=narrowed)


@contextmanager
def _failing(kind: str, location: str) -> Iterator[None]:
    try:
        yield
    except AmeError:
        raise
    except Exception as error:  # neither library's errors have one root
        raise InputError(
            f"Could not read the {kind} table {location}: {str(error).rstrip('.')}. If Spark can "
            "read it, export its current rows as Parquet to another folder."
        ) from None


def _delta(folder: str) -> Scan:
    require("delta", "A Delta table", "deltalake")
    from deltalake import DeltaTable

    # Plain HTTP is used only if the user's own endpoint says so.
    table = DeltaTable(folder, storage_options={"allow_http": "true"})
    in_order = {"datafusion.execution.target_partitions": "1"}  # row numbers may be the ids
    return lambda columns: table.scan(list(columns) if columns else None, session_config=in_order)


def _iceberg(location: str) -> Scan:
    require("iceberg", "An Iceberg table", "pyiceberg")
    import pyarrow as pa
    from pyiceberg.expressions import AlwaysTrue
    from pyiceberg.io.fsspec import FsspecFileIO
    from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import DataScan

    file = location if is_iceberg_metadata(location) else _latest_metadata(location)
    io = FsspecFileIO({})  # so that a table has the endpoint and credentials of any other file
    metadata = FromInputFile.table_metadata(io.new_input(file))
    if _normalised(metadata.location) != _normalised(folder := file.rsplit("/", 2)[0]):
        raise InputError(
            f"{folder} is a copy of an Iceberg table, and its metadata still names the files in "
            f"{metadata.location}. Give that folder."
        )
    tasks = list(DataScan(metadata, io).plan_files())  # refuses equality deletes

    def scan(columns: Sequence[str] | None) -> Any:
        schema = metadata.schema().select(*columns) if columns else metadata.schema()
        reader, target = ArrowScan(metadata, io, schema, AlwaysTrue()), schema_to_pyarrow(schema)
        # Given every file at once, the library would read them all ahead into memory.
        batches = (batch for task in tasks for batch in reader.to_record_batches([task]))
        return pa.RecordBatchReader.from_batches(target, (each.cast(target) for each in batches))

    return scan


def _latest_metadata(folder: str) -> str:
    import fsspec

    store, path = fsspec.url_to_fs(folder, use_listings_cache=False)
    found = [f"/metadata/{os.path.basename(each)}" for each in store.ls(f"{path}/metadata", False)]
    names = list(filter(is_iceberg_metadata, found))
    versions = {
        int(n[1]): name for name in names if (n := re.match(r"/metadata/v?(\d+)[-.]", name))
    }
    if len(versions) < len(names):  # after a failed commit, or where a dropped table was made anew
        raise InputError(
            f"Only its catalog knows which version of the Iceberg table {folder} is current. Give "
            f"the metadata file that the catalog names: one of {folder}/{LAKES['Iceberg']}"
        )
    return folder + versions[max(versions)]


def _normalised(location: str) -> str:
    """One spelling of a folder."""
    path = re.sub(r"^s3[an]:", "s3:", location.removeprefix("file:")).rstrip("/")
    return path if "://" in path else os.path.realpath(path)
