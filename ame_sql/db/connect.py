"""From whatever was given as `db` to a `Database`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ame_sql.db import folders
from ame_sql.db.database import Database
from ame_sql.db.duck import AttachedDuckDB, DuckDB
from ame_sql.db.local import LocalDuckDB, Visit
from ame_sql.errors import AmeError, InputError, require

_URL = re.compile(r"\s*[\w+]+://")
_CONNECTION_MARKS = re.compile(r"[:;=@]")
_POSTGRES = ("postgresql", "postgres")
_IN_MEMORY = (":memory:", "duckdb://", "duckdb:///:memory:")


@dataclass(frozen=True)
class Local:
    """A located `db` whose rows are copied out, to be worked on by an embedded DuckDB."""

    db: Any = field(repr=False)  # it may hold a password


def locate(db: Any, *, use_environment: bool = True) -> Any:
    """`db` in a form that can be reopened: None for in-memory, an absolute path for a file."""
    if db is None and use_environment:
        db = os.environ.get("AME_SQL_DB") or None
    if isinstance(db, str):
        if db in _IN_MEMORY:
            return None
        db = db.removeprefix("duckdb:///")
        if _URL.match(db):
            return db.strip()
    if not isinstance(db, str | os.PathLike):
        return db
    if not _names_a_file(os.fspath(db)):  # it may hold a password, so it is not quoted
        raise InputError(
            "db must be a DuckDB file, or a URL such as postgresql://user@host/db or sc://host. "
            "Give a new file whose name has any of :;=@ as ./name.duckdb."
        )
    return Path(db).expanduser().absolute()


def _names_a_file(text: str) -> bool:
    """Is this a path, and not a connection string of some other form?"""
    path = Path(os.path.expanduser(text))
    existing = next((each for each in (path, *path.parents) if os.path.exists(each)), Path())
    is_explicit = path.suffix == ".duckdb" and (path.is_absolute() or text.startswith("./"))
    is_plain = not _CONNECTION_MARKS.search(str(path).removeprefix(str(existing)))
    return bool(text) and (is_plain or is_explicit)


def session_of(*sources: Any) -> Any:
    """The Spark session that any of these sources is a DataFrame of."""
    return next((source.sparkSession for source in sources if _is_sparks(source)), None)


def lasting(db: Any) -> Any:
    """The located `db`, which must outlive this process."""
    if (target := locate(db)) is None:
        raise InputError(
            "Stored tables need a database that lasts: give a DuckDB file or a URL as db, "
            "or set AME_SQL_DB."
        )
    return target


def locally(db: Any) -> Any:
    """The located `db` under compute="local". DuckDB is local as it is."""
    if db is None or isinstance(db, Path | Local) or _is_ducks(db):
        return db
    if _is_sparks(db) or _backend(db) == "sc":
        raise InputError("compute='local' does not read Spark. Leave it out.")
    if _is_psycopgs(db):
        return Local(db)
    import sqlalchemy as sa

    from ame_sql.db.alchemy import url_of

    if isinstance(db, sa.Connection):
        raise InputError("With compute='local', pass the connection's engine as db.")
    return Local(db if isinstance(db, sa.Engine) else url_of(db))


def storage_of(db: Any) -> Any:
    """The located `db` of a stored result. Only compute="local" stores one on other engines."""
    target = lasting(db)
    return target if _backend(target) in (None, "sc", *_POSTGRES) else locally(target)


def _backend(db: Any) -> str | None:
    """The kind of database of a URL, or of SQLAlchemy's URL, engine or connection."""
    if isinstance(db, str):
        return re.split("[+:]", db)[0]
    url = getattr(getattr(db, "engine", None), "url", db)
    return url.get_backend_name() if hasattr(url, "get_backend_name") else None


@contextmanager
def opened(db: Any, *, write: bool = False, keep_open: bool = False) -> Iterator[Database]:
    """A connection that closes at the end, or with `keep_open` only on failure.
    A DuckDB file that was made for work that failed is removed."""
    if write or keep_open:
        folders.sweep()
    is_new_file = isinstance(db, Path) and not db.exists()
    database = _connect(db, write=write, keep_open=keep_open)
    try:
        yield database
    except BaseException:
        is_unused = False
        with suppress(AmeError):  # another thread may have stored something there meanwhile
            is_unused = is_new_file and database.record("engine.is_unused")["is_unused"]
        database.close()
        if is_unused:
            db.unlink(missing_ok=True)
        raise
    if not keep_open:
        database.close()


def _connect(db: Any, *, write: bool, keep_open: bool) -> Database:
    """Open a located `db`. A connection that was passed in stays open after `close()`."""
    if isinstance(db, Local):
        return LocalDuckDB.beside(_visit(db.db, write=write))
    if isinstance(db, Path) and keep_open and not write:
        return AttachedDuckDB.of(db)
    if db is None or isinstance(db, Path):
        return DuckDB.open(db, write=write)
    if _is_ducks(db):
        return DuckDB(db)
    if _is_sparks(db) or (isinstance(db, str) and db.startswith("sc://")):
        require("spark", "Spark", "pyspark", *["grpc"] * isinstance(db, str))
        from ame_sql.db.spark import Spark

        return Spark.at(db) if isinstance(db, str) else Spark(db)
    from ame_sql.db.login import log_in

    return log_in(db)


def _visit(db: Any, *, write: bool) -> Visit:
    if _is_psycopgs(db):
        from ame_sql.db.login import log_in

        return lambda local, limits: log_in(db).serving(local, limits)
    from ame_sql.db.alchemy import visit

    return lambda local, limits: visit(db, local, write=write)


def _is_psycopgs(db: Any) -> bool:
    """Postgres is reached through psycopg 3, unless an engine with another driver is given."""
    driver = getattr(getattr(db, "dialect", None), "driver", "psycopg")
    return _backend(db) in (None, *_POSTGRES) and driver == "psycopg"


def _is_ducks(value: Any) -> bool:
    return hasattr(value, "register") and hasattr(value, "execute")  # dbt wraps the connection


def _is_sparks(value: Any) -> bool:
    return any(kind.__module__.startswith("pyspark.sql") for kind in type(value).__mro__)
