"""Any database that SQLAlchemy reaches, as the warehouse of compute="local".

Its statements are SQLAlchemy's expressions, which each dialect spells for itself."""

import json
import math
import os
import re
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, ClassVar
from uuid import UUID

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from ame_sql.db.database import check_no_added_columns
from ame_sql.db.duck import DuckDB, kind_of_type
from ame_sql.db.values import Field, Inputs, Name, Record, Sql, nested
from ame_sql.errors import DatabaseError, InputError

_BATCH_CELLS = 1_000_000
_INSTANT = "TIMESTAMP WITH TIME ZONE"
_TYPES: dict[type, str] = {
    **{bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", Decimal: "DECIMAL", UUID: "UUID"},
    **{date: "DATE", datetime: "TIMESTAMP", time: "TIME", timedelta: "INTERVAL"},
    **dict.fromkeys([bytes, bytearray, memoryview], "BLOB"),
}
# Arrow refuses an integer that these do not hold exactly, where DuckDB would round it.
_NUMBERS: dict[Any, Any] = {frozenset([int]): pa.int64(), frozenset([int, float]): pa.float64()}
_AS_TEXT = re.compile(r"VARCHAR|UUID|DECIMAL.*|UBIGINT|U?HUGEINT")  # on the way in
_PLAIN_TYPE = r"[A-Z_ ]+(?:\(\d+,\d+\))?"
_TYPE_NOTE = "ame_sql reads it as "  # the comment of a stored column, before its type in DuckDB
_SECRET = re.compile("pass|pwd|secret|token|key|credential|odbc_connect", re.IGNORECASE)


@dataclass(frozen=True)
class _Field(Field):
    holds: frozenset[type] | None = None  # the Python types of its values, if they are checked
    expression: Any = None  # what to select in place of the column
    is_stored: bool = False  # did ame_sql write it?


def _field(name: str, type: str, *holds: type, **more: Any) -> _Field:
    return _Field(name, type, kind_of_type(type), holds=frozenset(holds) or None, **more)


class Alchemy:
    """What works on any dialect. A table's comment marks it as ours, and its columns' comments
    give their types in DuckDB."""

    largest: ClassVar[float] = math.inf  # what is stored for an infinite float
    # By type in DuckDB: the type in which values leave it, and the column that takes them.
    stored_types: ClassVar[Mapping[str, tuple[str, Any]]] = {
        "BOOLEAN": ("BOOLEAN", sa.Boolean()),
        "U?(TINY|SMALL)INT|U?INTEGER|BIGINT": ("BIGINT", sa.BigInteger()),
        "FLOAT|DOUBLE": ("DOUBLE", sa.Double()),
        "DATE": ("DATE", sa.Date()),
        f"TIMESTAMP(_M?S)?|{_INSTANT}": (
            "TIMESTAMP",
            sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb"),
        ),
        "BLOB": ("BLOB", sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql", "mariadb")),
    }

    def __init__(self, connection: sa.Connection, local: DuckDB) -> None:
        self._connection, self._local = connection, local

    @property
    def _catalog(self) -> sa.Inspector:
        """A new one each time, since an inspector remembers its answers."""
        return sa.inspect(self._connection)

    # Names

    def find(self, name: Name) -> Record | None:
        catalog, schema = self._catalog, self._schema(name)
        if not schema or not catalog.has_table(name.name, schema):
            return None
        views = catalog.get_view_names(schema)
        spelled = _spelled(name.name, [*catalog.get_table_names(schema), *views]) or name.name
        found, is_table = Name(spelled, (schema,)), spelled not in views
        key = catalog.get_pk_constraint(spelled, schema)["constrained_columns"] if is_table else []
        return {
            "name": found,
            "is_table": is_table,
            "comment": self._comment(found) if is_table else None,
            "primary_key": key,
        }

    def _schema(self, name: Name) -> str | None:
        if name.schema:
            return _spelled(".".join(name.schema), self._catalog.get_schema_names())
        return self._catalog.default_schema_name

    def table_names(self) -> list[Record]:
        catalog, schema = self._catalog, self._catalog.default_schema_name
        names = [*catalog.get_table_names(), *catalog.get_view_names()] if schema else []
        return [{"schema": schema, "name": name} for name in names]

    def inputs_of(self, relation: Name | Sql) -> Inputs:
        """No SQL is parsed: a query or view may read every table whose name is in its text."""
        catalog, tables, is_complete = self._catalog, set[Name](), True
        waiting = [relation]
        while waiting:
            near = [catalog.default_schema_name]
            if isinstance(each := waiting.pop(), Name):
                tables.add(each)
                if each.name not in catalog.get_view_names(each.schema[0]):
                    continue
                near.append(each.schema[0])
            text = self._definition(each) if isinstance(each, Name) else str(each)
            is_complete &= bool(text) and self._names_its_inputs(text)
            for schema in catalog.get_schema_names():
                if schema in near or _mentions(text, schema):
                    names = [*catalog.get_table_names(schema), *catalog.get_view_names(schema)]
                    waiting += {Name(n, (schema,)) for n in names if _mentions(text, n)} - tables
        return Inputs(frozenset(tables), is_complete=is_complete)

    def _definition(self, view: Name) -> str:
        return self._catalog.get_view_definition(view.name, view.schema[0]) or ""

    def _names_its_inputs(self, text: str) -> bool:
        """Is it known to read no table through a function?"""
        return False

    def _comment(self, table: Name) -> str | None:
        if not self._connection.dialect.supports_comments:
            return None
        return self._catalog.get_table_comment(table.name, table.schema[0])["text"]

    def _stored_types(self, table: Name) -> dict[str, str | None]:
        """By column, its type in DuckDB; None unless ame_sql made it."""
        return {
            column["name"]: _plain((column.get("comment") or "").partition(_TYPE_NOTE)[2])
            for column in self._catalog.get_columns(table.name, table.schema[0])
        }

    # Reading

    def fields(self, relation: Name | Sql) -> list[Field]:
        stored = self._stored_types(relation) if isinstance(relation, Name) else {}
        ours = {n: _field(n, type, is_stored=True) for n, type in stored.items() if type}
        if ours and len(ours) == len(stored):
            return list(ours.values())
        with _answering(self._connection):
            return [ours.get(field.name, field) for field in self._inferred(relation)]

    def _inferred(self, relation: Name | Sql) -> Iterator[_Field]:
        """Drivers have no common names for types, so a column's is that of its first value."""
        found = self._connection.execute(_select(relation, sa.text("*")).limit(1))
        names, codes = list(found.keys()), [column[1] for column in found.cursor.description]
        for name, code, value in zip(
            names, codes, found.first() or [None] * len(names), strict=True
        ):
            if value is None:
                present = _select(relation, sa.column(name)).where(sa.column(name).is_not(None))
                value = self._connection.scalar(present.limit(1))
            yield self._typed(relation, name, code, "" if value is None else value)

    def _typed(self, relation: Name | Sql, name: str, code: Any, value: Any) -> _Field:
        is_instant = isinstance(value, datetime) and value.tzinfo
        own = _INSTANT if is_instant else _TYPES.get(type(value), "VARCHAR")
        return _field(name, own, type(value))

    def read(self, relation: Name | Sql, fields: Sequence[Any], most: int | None) -> Generator[Sql]:
        columns: Any = (sa.column(f.name) if f.expression is None else f.expression for f in fields)
        select = _select(relation, *columns).limit(most).execution_options(stream_results=True)
        size = _BATCH_CELLS // len(fields)
        with self._connection.execute(select) as found:
            while rows := found.fetchmany(size):
                arrays = list(map(self._array, fields, zip(*rows, strict=True), strict=False))
                batch = pa.table(arrays, names=[f"c{at}" for at in range(len(fields))])
                with self._local.showing(batch) as shown:
                    yield self._local.sql("db/all", relation=shown)

    def size(self, relation: Name | Sql) -> int | None:
        """To count a view or a query would run it twice."""
        if isinstance(relation, Sql) or not (self.find(relation) or {}).get("is_table"):
            return None
        return int(self._connection.scalar(_select(relation, sa.func.count())))

    def _array(self, field: _Field, values: Sequence[Any]) -> Any:
        remedy = "Cast it to one type, such as text, in a query."
        if field.holds and (odd := set(map(type, values)) - field.holds - {type(None)}):
            kinds = " and ".join(sorted(each.__name__ for each in field.holds | odd))
            raise InputError(f"The column {field.name!r} mixes {kinds} values. {remedy}")
        if _AS_TEXT.fullmatch(field.type):
            return pa.array([v if v is None else _text(v) for v in values], pa.large_string())
        if field.is_stored and field.type in ("DOUBLE", "FLOAT"):
            values = [v * math.inf if v and abs(v) == self.largest else v for v in values]
        try:
            return pa.array(values, _NUMBERS.get(field.holds))
        except OverflowError, pa.ArrowException:
            raise InputError(
                f"The column {field.name!r} has a value that {field.type} cannot hold. {remedy}"
            ) from None

    # Writing

    def claim(self, name: Name) -> Name:
        if not (schema := self._schema(name)):
            raise InputError(f"Cannot store {name}: there is no such schema. Create it first.")
        return Name(name.name, (schema,))

    def check_writable(self, name: Name, found: Record | None) -> None:
        if not self._connection.dialect.supports_comments:
            raise InputError(
                f"Cannot store {name}: ame_sql knows its tables by their comments, which "
                f"{self._connection.dialect.name} lacks. Leave out into, and export the result."
            )
        self._check_columns(found)

    def _check_columns(self, found: Record | None) -> None:
        if found:
            types = self._stored_types(found["name"])
            columns = [_field(name, "VARCHAR").column for name in types]
            check_no_added_columns(found["name"], columns, [n for n in types if types[n]])

    def write(self, selects: Mapping[Name, Sql], mark: str) -> None:
        """DDL may commit at once, so all of it comes before any row. Without transactions, the
        order still holds that the last table is empty until all the others are whole."""
        self._begin_writing()
        types = {name: self._types_of(select) for name, select in selects.items()}
        tables = {name: self._table(name, types[name], mark) for name in selects}
        old = {n: self._stored_types(found["name"]) for n in selects if (found := self.find(n))}
        changed = [name for name in old if list(old[name].items()) != list(types[name].items())]
        for name in changed:
            if self._catalog.get_indexes(name.name, name.schema[0]):
                raise InputError(
                    f"This run needs other columns in {name}, which has an index. The previous "
                    "result is kept. Drop that, or change into."
                )
        if (last := list(selects)[-1]) in old:
            self._connection.execute(tables[last].delete())
        for name, table in tables.items():
            if name in changed:
                table.drop(self._connection)
            if name in changed or name not in old:
                table.create(self._connection)
        for name, table in tables.items():
            self._connection.execute(table.delete())
            self.extend(name, selects[name])

    def extend(self, name: Name, select: Sql) -> None:
        types = self._types_of(select)
        leaving = {column: Sql(self._stored_as(type)[0]) for column, type in types.items()}
        rows = self._local.sql("local/outgoing", select=select, types=leaving, largest=self.largest)
        insert = self._table(name, types, "").insert()
        for batch in self._local.batches(rows, _BATCH_CELLS // 10 // len(types)):
            self._connection.execute(insert, batch.to_pylist())

    def _types_of(self, select: Sql) -> dict[str, str]:
        types = self._local.types(nested(select))
        return {column: _plain(type) or "VARCHAR" for column, type in types.items()}

    def remove(self, prefix: Name, names: Iterable[Name]) -> None:
        self._begin_writing()
        for name in names:
            sa.Table(name.name, sa.MetaData(name.schema[0])).drop(self._connection)

    def _begin_writing(self) -> None:
        """SQLAlchemy has begun a transaction already."""

    def _table(self, name: Name, types: Mapping[str, str], mark: str) -> sa.Table:
        columns: Iterable[sa.Column[Any]] = (
            sa.Column(column, self._stored_as(type)[1], key=f"c{at}", comment=_TYPE_NOTE + type)
            for at, (column, type) in enumerate(types.items())
        )
        return sa.Table(name.name, sa.MetaData(name.schema[0]), *columns, comment=mark)

    def _stored_as(self, type: str) -> tuple[str, Any]:
        for pattern, stored in self.stored_types.items():
            if re.fullmatch(pattern, type):
                return stored
        if kind_of_type(type) == "decimal":
            digits, scale = map(int, re.findall(r"\d+", type) or (38, 0))
            return f"DECIMAL({digits}, {scale})", sa.Numeric(digits, scale)
        bytewise = mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin")
        return "VARCHAR", sa.Text().with_variant(bytewise, "mysql", "mariadb")


class MySQL(Alchemy):
    """MySQL and MariaDB."""

    largest = sys.float_info.max
    _FLOAT, _TIMESTAMP, _BIGINT, _BIT = 4, 7, 8, 16  # the protocol's codes

    def _typed(self, relation: Name | Sql, name: str, code: Any, value: Any) -> _Field:
        column: Any = sa.column(name)
        if code == self._FLOAT:  # it is sent with only six digits
            return _field(name, "FLOAT", float, expression=column * sa.literal_column("1e0"))
        if code == self._TIMESTAMP:  # it is sent in the session's zone, which repeats an hour
            micros = sa.func.nullif(sa.func.unix_timestamp(column), 0) * 1_000_000
            epoch = sa.text("TIMESTAMP '1970-01-01 00:00:00'")
            in_utc = sa.func.timestampadd(sa.text("MICROSECOND"), micros, epoch)
            return _field(name, _INSTANT, datetime, expression=in_utc)
        if code == self._BIT:
            return _field(name, "BIGINT", int, expression=column + 0)
        if code == self._BIGINT and isinstance(relation, Name):
            declared = self._catalog.get_columns(relation.name, relation.schema[0])
            if any(c["name"] == name and getattr(c["type"], "unsigned", 0) for c in declared):
                return _field(name, "UBIGINT", int)
        return super()._typed(relation, name, code, value)

    def _definition(self, view: Name) -> str:
        """Empty without the privilege SHOW VIEW, where SQLAlchemy's way would fail."""
        return "".join(
            self._connection.scalars(
                _select(Name("views", ("information_schema",)), sa.column("view_definition"))
                .where(sa.column("table_schema") == view.schema[0])
                .where(sa.column("table_name") == view.name)
            )
        )

    def _stored_types(self, table: Name) -> dict[str, str | None]:
        is_view = table.name in self._catalog.get_view_names(table.schema[0])
        return {} if is_view else super()._stored_types(table)

    def _names_its_inputs(self, text: str) -> bool:
        routines = _select(Name("routines", ("information_schema",)), sa.column("routine_name"))
        return not any(_mentions(text, name) for name in self._connection.scalars(routines).all())


class SQLite(Alchemy):
    """Its values have types and its columns do not. It has no comments on tables, but keeps those
    in the text of CREATE TABLE."""

    stored_types: ClassVar[Mapping[str, tuple[str, Any]]] = {
        **Alchemy.stored_types,
        "DECIMAL.*|UBIGINT|U?HUGEINT": ("VARCHAR", sa.Text()),  # a number would be rounded
    }
    # The narrowest type that holds some classes of values, and what the driver gives for those.
    _CLASSES: ClassVar[Sequence[tuple[set[str], str, list[type]]]] = [
        ({"text"}, "VARCHAR", [str]),
        ({"boolean"}, "BOOLEAN", [int]),
        ({"boolean", "integer"}, "BIGINT", [int]),
        ({"boolean", "integer", "real"}, "DOUBLE", [int, float]),
        ({"date"}, "DATE", [str]),
        ({"date", "timestamp"}, "TIMESTAMP", [str]),
        ({"date", "timestamp", "instant"}, _INSTANT, [str]),
        ({"blob"}, "BLOB", [bytes]),
    ]

    def _inferred(self, relation: Name | Sql) -> Iterator[_Field]:
        with self._connection.execute(_select(relation, sa.text("*")).limit(0)) as found:
            declared: Record = dict.fromkeys(found.keys())
        if isinstance(relation, Name):
            columns = self._catalog.get_columns(relation.name, relation.schema[0])
            declared |= {c["name"]: c["type"] for c in columns if c["name"] in declared}
        lists = (sa.func.group_concat(_class_of(*each).distinct()) for each in declared.items())
        listed = self._connection.execute(_select(relation, *lists)).one()
        for name, text in zip(declared, listed, strict=True):
            classes = set((text or "null").split(",")) - {"null"}
            for held, type, holds in self._CLASSES:
                if classes <= held:
                    yield _field(name, type, *holds)
                    break
            else:
                problem = (
                    f"The column {name!r} mixes {' and '.join(sorted(classes))} values. Give it "
                    "one type in a query, with CAST, or with NULLIF where '' means a missing value."
                )
                yield replace(_field(name, "VARCHAR"), problem=problem)

    def _names_its_inputs(self, text: str) -> bool:
        return True

    def _comment(self, table: Name) -> str | None:
        made = _select(Name("sqlite_master", table.schema), sa.column("sql"))
        text = self._connection.scalar(made.where(sa.column("name") == table.name))
        return found[1] if (found := re.search(r"CHECK \(1 /\* (.*) \*/\)", text or "")) else None

    def _stored_types(self, table: Name) -> dict[str, str | None]:
        types = json.loads((self._comment(table) or "").partition(_TYPE_NOTE)[2] or "{}")
        return {name: _plain(types.get(name, "")) for name in super()._stored_types(table)}

    def _table(self, name: Name, types: Mapping[str, str], mark: str) -> sa.Table:
        table, listed = super()._table(name, types, mark), json.dumps(types).replace("/", r"\/")
        comment = f"1 /* {mark} {_TYPE_NOTE}{listed} */"
        table.append_constraint(sa.CheckConstraint(sa.literal_column(comment)))
        return table

    def check_writable(self, name: Name, found: Record | None) -> None:
        self._check_columns(found)

    def _begin_writing(self) -> None:
        """The driver would begin only at the first change of rows, and leave DDL outside."""
        if not getattr(self._connection.connection.driver_connection, "in_transaction", True):
            self._connection.exec_driver_sql("BEGIN IMMEDIATE")


def _class_of(name: str, declared: Any) -> Any:
    """A value's class in SQLite, or what it stands for in a column declared BOOLEAN or DATE."""
    column: Any = sa.column(name)
    stored = sa.func.typeof(column)
    if isinstance(declared, sa.Boolean):
        return sa.case(((stored == "integer") & column.in_([0, 1]), "boolean"), else_=stored)
    if isinstance(declared, sa.Date | sa.DateTime):
        glob, day = column.bool_op("GLOB"), "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
        return sa.case(
            (glob(day), "date"),
            (glob(f"{day}[ T]*[Z+-]*"), "instant"),
            (glob(f"{day}[ T]*"), "timestamp"),
            else_=stored,
        )
    return stored


def _select(relation: Name | Sql, *columns: Any) -> Any:
    if isinstance(relation, Name):
        return sa.select(*columns).select_from(sa.table(relation.name, schema=relation.schema[0]))
    return sa.select(*columns).select_from(sa.text(str(relation).replace(":", r"\:") + " source"))


def _text(value: Any) -> str:
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def _plain(type: str) -> str | None:
    """A type that is safe to put in a statement."""
    return type if re.fullmatch(_PLAIN_TYPE, type) else None


def _spelled(name: str, known: Sequence[str]) -> str | None:
    alike = (each for each in known if each.casefold() == name.casefold())
    return name if name in known else next(alike, None)


def _mentions(text: str, name: str) -> bool:
    text, name = (re.sub("[\"'`]+", '"', each) for each in (text, name))  # quotes are doubled
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE))


def url_of(db: str | sa.URL) -> sa.URL:
    """Errors do not quote it. Part of a password with an @ could be taken for the host."""
    try:
        url = sa.make_url(db)
    except sa.exc.ArgumentError, ValueError:
        url = None
    if url and url.get_backend_name() == "sqlite":
        is_path = url.database not in (None, "", ":memory:") and "uri" not in url.query
        return url.set(database=os.path.abspath(url.database or "")) if is_path else url
    if not url or (isinstance(db, str) and db.count("@") > (url.username is not None)):
        raise InputError(
            "db is not a URL of the form dialect+driver://user:password@host:port/database. "
            "Write any other @ as %40."
        )
    return url


@contextmanager
def visit(db: sa.URL | sa.Engine, local: DuckDB, *, write: bool) -> Iterator[Alchemy]:
    """One transaction, which commits at the end. An engine that was passed in stays open."""
    url = db.url if isinstance(db, sa.Engine) else db
    file = url.database or ""
    is_file = url.get_backend_name() == "sqlite" and os.path.isabs(file)
    if is_file and not write and not os.path.exists(file):
        raise InputError(f"There is no SQLite file {file!r}. Check db.")
    with ExitStack() as stack:
        try:
            if isinstance(db, sa.URL):
                db = sa.create_engine(url)
                stack.callback(db.dispose)
            connection = stack.enter_context(db.connect())
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise InputError(
                f"db needs a driver that is not installed ({_reason(error, url)}). Install it, or "
                "name another in the URL, as in mysql+pymysql://."
            ) from None
        except Exception as error:  # a driver may raise anything at a parameter that it dislikes
            reason = _reason(error, url)
            raise DatabaseError(f"Could not connect to the database: {reason} Check db.") from None
        kinds = {"sqlite": SQLite, "mysql": MySQL, "mariadb": MySQL}
        with _answering(connection), connection.begin():
            yield kinds.get(connection.dialect.name, Alchemy)(connection, local)


@contextmanager
def _answering(connection: sa.Connection) -> Iterator[None]:
    try:
        yield
    except sa.exc.SQLAlchemyError as error:
        reason = _reason(error, connection.engine.url)
        raise DatabaseError(f"The database answered: {reason}") from None


def _reason(error: Exception, url: sa.URL) -> str:
    """The driver's words, without the statement and values that SQLAlchemy adds, or any secret."""
    text = str(getattr(error, "orig", None) or error)
    secrets = [v for key, each in url.normalized_query.items() if _SECRET.search(key) for v in each]
    for secret in filter(None, [url.password, *secrets]):
        text = text.replace(str(secret), "***")
    return " ".join(text.split())
