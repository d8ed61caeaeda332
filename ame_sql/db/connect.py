"""From whatever was given as `db` to a `Database`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from ame_sql.db.database import Database
from ame_sql.db.duck import DuckDB
from ame_sql.errors import DatabaseError, InputError

_URL = re.compile(r"([\w+]+)://(.*)", re.DOTALL)
_LOGIN = re.compile(r"([^:/@]*):(.*)@([^@]*)", re.DOTALL)
_IN_MEMORY = (":memory:", "duckdb://", "duckdb:///:memory:")


def locate(db: Any, *, use_environment: bool = True) -> Any:
    """`db` in a form that can be reopened: None for in-memory, an absolute path for a file."""
    if db is None and use_environment:
        db = os.environ.get("AME_SQL_DB") or None
    if isinstance(db, str):
        if db in _IN_MEMORY:
            return None
        if not db or re.match(r"\s*(host|hostaddr|dbname|user|password|port|service)\s*=", db):
            raise InputError("db must be a DuckDB file or a URL such as postgresql://user@host/db.")
        db = db.removeprefix("duckdb:///")
        if _URL.fullmatch(db):
            return db
    return Path(db).expanduser().absolute() if isinstance(db, str | os.PathLike) else db


def lasting(db: Any) -> Any:
    """The located `db`, which must outlive this process."""
    if (target := locate(db)) is None:
        raise InputError(
            "Stored tables need a database that lasts: give a DuckDB file or a URL as db, "
            "or set AME_SQL_DB."
        )
    return target


def _connect(db: Any, *, write: bool = False) -> Database:
    """Open a located `db`. A connection that was passed in stays open after `close()`."""
    if db is None or isinstance(db, Path):
        return DuckDB.open(db, write=write)
    if hasattr(db, "register") and hasattr(db, "execute"):  # dbt wraps DuckDB's connection
        return DuckDB(db)
    return _connect_postgres(db)


@contextmanager
def opened(db: Any, *, write: bool = False, keep_open: bool = False) -> Iterator[Database]:
    """A connection that closes at the end, or with `keep_open` only on failure.
    A DuckDB file that was made for work that failed is removed."""
    is_new_file = isinstance(db, Path) and not db.exists()
    database = _connect(db, write=write)
    try:
        yield database
    except BaseException:
        database.close()
        if is_new_file:
            db.unlink(missing_ok=True)
        raise
    if not keep_open:
        database.close()


def _connect_postgres(db: Any) -> Database:
    import psycopg

    from ame_sql.db.postgres import Postgres

    if isinstance(db, psycopg.Connection):
        return Postgres(db)

    import sqlalchemy as sa

    if isinstance(db, str | sa.URL):
        db = _engine(db)
    if not isinstance(db, sa.Engine | sa.Connection) or db.dialect.driver != "psycopg":
        raise InputError(
            "db must be a URL, a DuckDB file or connection, a psycopg 3 connection, or a "
            f"SQLAlchemy engine for postgresql+psycopg://; got a {type(db).__name__}."
        )
    try:
        if isinstance(db, sa.Engine):
            pooled: Any = db.raw_connection()
            return Postgres(pooled.driver_connection, pooled.close)
        if db.in_transaction():
            db.execute(sa.select(1))  # SQLAlchemy begins lazily; the server must know of it too
        borrowed: Any = db.connection.driver_connection
        return Postgres(borrowed)
    except (psycopg.Error, sa.exc.SQLAlchemyError) as error:
        reason = " ".join(str(getattr(error, "orig", error)).split())
        raise DatabaseError(f"Could not connect to the database: {reason} Check db.") from None


def _engine(url: Any) -> Any:
    import sqlalchemy as sa

    if isinstance(url, str):
        scheme, _, rest = url.partition("://")
        # An unescaped @ would put part of the password in the host name, and so in errors.
        if (login := _LOGIN.fullmatch(rest)) and not re.match(r"\d+[/?].*=", login[2]):
            url = f"{scheme}://{login[1]}:{quote(unquote(login[2]), safe='')}@{login[3]}"
    try:
        url = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("db is not a URL of the form postgresql://user@host:port/db.") from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError(f"db must be Postgres or DuckDB; got {url.get_backend_name()!r}.")
    defaults = {"connect_timeout": "10"} if "PGCONNECT_TIMEOUT" not in os.environ else {}
    url = url.set(drivername="postgresql+psycopg", query=defaults | dict(url.query))
    return sa.create_engine(
        url,
        poolclass=sa.NullPool,
        use_native_hstore=False,
        connect_args={"prepare_threshold": None, "fallback_application_name": "ame_sql"},
    )
