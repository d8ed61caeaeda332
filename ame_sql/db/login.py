"""Reaches Postgres from a URL, a psycopg connection, or a SQLAlchemy engine or connection."""

import os
import re
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ame_sql.db.postgres import Postgres
from ame_sql.errors import DatabaseError, InputError

_KEY = "|".join(option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults())
_HOST = r"(\[[\w:.%]+\]|[\w.%-]*)(:\d*)?"
_LOCATION = re.compile(rf"{_HOST}(,{_HOST})*(/[^?]*)?")
_BAD_URL = (
    "db is not a URL of the form postgresql://user@host:port/db, with only libpq's parameters "
    "after a ?."
)
_LOCAL = "Or match with compute='local', which copies the needed columns to this machine."


def log_in(db: Any) -> Postgres:
    if isinstance(db, psycopg.Connection):
        return Postgres(db)
    if not isinstance(db, str):
        return _through_sqlalchemy(db)
    try:
        connection = psycopg.connect(**_parameters(db), prepare_threshold=None)
    except psycopg.Error as error:
        raise _unreachable(error) from None
    return Postgres(connection, connection.close)


def _parameters(url: str) -> dict[str, Any]:
    """A URL's parameters. libpq would take part of an unescaped password for the host, and
    quote it in its errors, so it is shown only what follows the login."""
    scheme, _, rest = url.partition("://")
    if not re.fullmatch(r"[\w+]+", scheme):
        raise InputError(_BAD_URL)
    if (backend := scheme.partition("+")[0]) not in ("postgresql", "postgres"):
        raise InputError(f"db must be DuckDB, Postgres or Spark (sc://); got {backend!r}. {_LOCAL}")
    address, *query = re.split(rf"[?&]({_KEY})=", rest)
    login, _, location = address.rpartition("@")
    if not _LOCATION.fullmatch(location):
        raise InputError(_BAD_URL)
    user, _, password = login.partition(":")
    given = {"user": user, "password": password} | dict(zip(query[::2], query[1::2], strict=True))
    defaults = {"fallback_application_name": "ame_sql"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = "10"
    located = conninfo_to_dict(f"postgresql://{location.replace(' ', '%20')}")
    return defaults | located | {key: unquote(value) for key, value in given.items() if value}


def _through_sqlalchemy(db: Any) -> Postgres:
    import sqlalchemy as sa

    if isinstance(db, sa.URL):
        query = "".join(f"&{k}={','.join(each)}" for k, each in db.normalized_query.items())
        return log_in(db.set(query={}).render_as_string(hide_password=False) + query)
    if not isinstance(db, sa.Engine | sa.Connection):
        raise InputError(
            "db must be a URL, a DuckDB file or connection, a SparkSession, a psycopg 3 connection "
            f"or a postgresql+psycopg:// engine; got {type(db).__module__}.{type(db).__name__}."
        )
    if db.dialect.driver != "psycopg":
        raise InputError(
            f"db is a SQLAlchemy engine for {db.dialect.name}+{db.dialect.driver}, and only "
            "postgresql+psycopg (psycopg 3) works. For Postgres, pass engine.url instead. " + _LOCAL
        )

    def join_transaction() -> None:
        """SQLAlchemy begins lazily; the server must know of its transaction too."""
        if isinstance(db, sa.Connection) and db.in_transaction():
            borrowed.execute("SELECT 1", prepare=False)

    try:
        if isinstance(db, sa.Engine):
            pooled: Any = db.raw_connection()
            return Postgres(pooled.driver_connection, pooled.close)
        borrowed: Any = db.connection.driver_connection
        return Postgres(borrowed, before_work=join_transaction)
    except (psycopg.Error, sa.exc.SQLAlchemyError) as error:
        raise _unreachable(getattr(error, "orig", error)) from None


def _unreachable(error: Exception) -> DatabaseError:
    reason = " ".join(str(error).split())
    return DatabaseError(f"Could not connect to the database: {reason} Check db.")
