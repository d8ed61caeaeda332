"""Files as sources."""

import glob
import os
import re

from ame_sql.db.duck import DuckDB
from ame_sql.db.values import Name, Sql
from ame_sql.errors import InputError

_SUFFIX = re.compile(r"\.(csv|tsv|txt|parquet|pq|jsonl|ndjson|json|xlsx)(\.gz|\.zst)?$", re.I)


def looks_like_file(text: str) -> bool:
    return bool(_SUFFIX.search(text)) or "/" in text or os.sep in text


def open_files(db: DuckDB, pattern: str) -> tuple[Name | Sql, bool]:
    """The files as a relation of DuckDB, and whether scanning it again is cheap."""
    paths = [pattern] if os.path.isfile(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not paths:
        raise InputError(f"No file matches {pattern!r}.")
    if paths[0].lower().endswith((".parquet", ".pq")):
        return db.sql("files/parquet", paths=paths), True
    return db.sql("files/csv", paths=paths), False
