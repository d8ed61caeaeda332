"""Spark SQL, in a session of the caller's or through Spark Connect."""

import re
import secrets
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial, reduce
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit

import numpy as np
from numpy.typing import NDArray
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from ame_sql.db.database import MARK
from ame_sql.db.remote import Remote
from ame_sql.db.templates import Dialect
from ame_sql.db.values import (
    Array,
    Column,
    Inputs,
    Kind,
    Name,
    Record,
    Sql,
    Table,
    kinds_by_type,
    parse_name,
)
from ame_sql.errors import AmeError, DatabaseError, InputError
from ame_sql.settings import Limits

if TYPE_CHECKING:
    import pandas as pd

_KINDS: Mapping[str, Kind] = kinds_by_type(
    boolean="boolean",
    integer="byte,short,integer,long",
    float="float,double",
    decimal="decimal",
    duration="daytimeinterval",
    time="date,timestamp_ntz",
    instant="timestamp",
    text="string",
)
# For each of DuckDB's types, one that Spark has too, by its name in each. Any other is text.
_COUNTERPARTS = {
    r"BOOLEAN|FLOAT|DOUBLE|DATE|DECIMAL\([\d,]+\)": (None, None),
    r"U?(TINYINT|SMALLINT|INTEGER)|BIGINT": ("BIGINT", None),
    r"UBIGINT|U?HUGEINT": ("DECIMAL(38)", None),
    r"TIMESTAMP WITH TIME ZONE": (None, "timestamp_ltz"),
    r"TIMESTAMP(_S|_MS|_NS)?": ("TIMESTAMP", "timestamp_ntz"),
    r"INTERVAL": (None, "interval day to second"),
    r".*": ("VARCHAR", "string"),
}
# In force for a whole piece of work.
_SESSION = {
    "spark.sql.variable.substitute": "false",  # users' text stays text
    "spark.sql.parser.quotedRegexColumnNames": "false",  # and so do their columns' names
    "spark.sql.constraintPropagation.enabled": "false",  # it breaks the checkpoint of a union
    "spark.sql.maxMetadataStringLength": "100000000",  # a plan lists all its paths
    "spark.sql.legacy.createHiveTableByDefault": "false",  # it would store text files
}
# In force except while a user's table, view, query or DataFrame is read.
_SETTINGS = {
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.ansi.enforceReservedKeywords": "false",
    "spark.sql.groupByOrdinal": "true",
    "spark.sql.orderByOrdinal": "true",
    "spark.sql.legacy.statisticalAggregate": "false",  # one value has no variance
    "spark.sql.legacy.exponentLiteralAsDecimal.enabled": "false",
    "spark.sql.legacy.castComplexTypesToString.enabled": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    # Only what is known or measured to be small is broadcast, never what is estimated to be.
    "spark.sql.adaptive.enabled": "true",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "10MB",
    "spark.sql.adaptive.maxShuffledHashJoinLocalMapThreshold": "64MB",
}
_FORMAT = "spark.sql.sources.default"
_TEXT_FORMATS = ("csv", "json", "text", "xml")  # these would not give every value back
# How a plan names a catalog's table or view, a temporary view, and the paths of a scan.
_PLAN_NAME = re.compile(r"- (?:SubqueryAlias (.+\..+)$|View \((`.+?`), \[)", re.M)
_PLAN_PATHS = re.compile(r"Location: \w+\((\d+) paths\)\[(.*?)\]?(?:, Partition|$)", re.M)
_BAD_URL = "the URL is not of the form sc://host:port/;name=value, with any = in a value as %3D."
_LAKE_MARKS = ("_delta_log", ".hoodie", "metadata/*.metadata.json*")
_MOST_PARTS = 8  # that inserts may add to a scratch table before it is rewritten


class SparkDialect(Dialect):
    name = "spark"

    def identifier(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def string(self, value: str) -> str:
        return "'" + re.sub(r"[\\'$\0]", lambda found: f"\\u{ord(found[0]):04x}", value) + "'"

    def double(self, value: float) -> str:
        return f"CAST('{value!r}' AS double)"

    def array(self, array: Array) -> str:
        # After a bare `array(`, Spark's lexer takes >> for the end of a type.
        if array.type == "text":
            texts = ("NULL" if value is None else self.string(value) for value in array.values)
            return f"CAST(`array`({','.join(texts)}) AS array<string>)"
        # One literal parses far faster than many. What is not a number becomes NULL.
        items = self.string(",".join(map(str, array.values)))
        split = f"split({items}, ',')" if array.values else "`array`()"
        return f"try_cast({split} AS array<{array.type.split()[0]}>)"


class _Tags(NamedTuple):
    """How to label this thread's jobs, so that any thread can stop them and no others."""

    add: Callable[[str], object]
    remove: Callable[[str], object]
    interrupt: Callable[[str], object]

    @classmethod
    def of(cls, session: Any) -> Self:
        if _is_connect(session):
            return cls(session.addTag, session.removeTag, session.interruptTag)
        context = session.sparkContext
        return cls(context.addJobTag, context.removeJobTag, context.cancelJobsWithTag)


class Spark(Remote):
    """Each scratch table is written out, which cuts its lineage: to the executors, where it ends
    with the session, or else to `scratch_schema`, where it outlasts the loss of one."""

    dialect = SparkDialect()
    driver_errors = (PySparkException, Py4JError)
    has_snapshot = False
    reads_parquet = True

    def __init__(self, session: Any) -> None:
        super().__init__(lambda: None)
        self.session, self._tags = session, _Tags.of(session)
        self._parts: dict[str, list[Any]] = {}  # the frames behind each scratch view
        self._users: dict[str, str] = {}  # the user's values of `_SETTINGS`, where they differ

    @classmethod
    def at(cls, url: str) -> Self:
        from pyspark.sql.connect.client.retries import DefaultPolicy
        from pyspark.sql.connect.session import SparkSession

        try:
            session = SparkSession(url)
            patient = session.client.get_retry_policies()  # these try for ten minutes
            session.client.set_retry_policies([DefaultPolicy(max_retries=2)])
            _ = session.version
        except (*cls.driver_errors, ValueError) as error:
            is_malformed = isinstance(error, ValueError)  # its message would quote a token
            reason = _BAD_URL if is_malformed else str(error).strip().split("\n")[0]
            raise DatabaseError(f"Could not connect to Spark: {reason} Check db.") from None
        session.client.set_retry_policies(patient)
        db = cls(session)
        db._on_release = weakref.finalize(db, _disconnect, session, db._parts)
        return db

    @contextmanager
    def _session(self, limits: Limits) -> Iterator[None]:
        for option in ("memory_limit", "threads"):
            if getattr(limits, option) is not None:
                raise InputError(f"{option} does not apply to Spark. Set it on the cluster.")
        with self._working(limits), ExitStack() as restore:
            self._configure(_SESSION, restore)
            self._users = self._configure(_SETTINGS, restore)
            with suppress(*self.driver_errors):
                if self.session.conf.get(_FORMAT).lower() in _TEXT_FORMATS:
                    self._configure({_FORMAT: "parquet"}, restore)
            # Spark Connect gives a checkpoint to the thread's active session, whoever made it.
            if _is_connect(self.session):
                active = type(self.session)._active_session
                restore.callback(setattr, active, "session", getattr(active, "session", None))
                active.session = self.session
            self._tags.add(self._token)
            restore.callback(self._tags.remove, self._token)
            yield

    def _configure(self, settings: Mapping[str, str], restore: ExitStack) -> dict[str, str]:
        """Set these until `restore` ends, and give the old values of those that changed.
        A managed cluster may refuse a setting, which is then skipped."""
        conf, old = self.session.conf, {}
        for key, value in settings.items():
            with suppress(*self.driver_errors):
                if (current := conf.get(key)) != value:
                    given = conf.get(key, None)
                    conf.set(key, value)
                    restore.callback(partial(conf.set, value=given) if given else conf.unset, key)
                    if current is not None:
                        old[key] = current
        return old

    @contextmanager
    def _users_settings(self) -> Iterator[None]:
        with ExitStack() as restore:
            self._configure(self._users, restore)
            yield

    # Sources

    def adopt(self, source: Any) -> Name | None:
        if not hasattr(source, "sparkSession"):
            return None
        if source.sparkSession is not self.session:
            raise InputError("The DataFrame belongs to another Spark session. Leave out db.")
        return self._view_of(source)

    def read_parquet(self, paths: Sequence[str], folder: str | None) -> Name:
        read, (first, *_) = self.session.read, paths
        try:
            rows = (read.option("basePath", folder) if folder else read).parquet(
                *paths, mergeSchema=True
            )
            below = self.session.read.schema(rows.schema).parquet(*paths, recursiveFileLookup=True)
            files = below.inputFiles()
            is_whole = len(rows.inputFiles()) == len(files)
        except self.driver_errors as error:
            raise InputError(f"Could not read {first} as Parquet: {self._reason(error)}") from None
        if self._are_in_lake(files):
            raise InputError(f"The files of {first} include deleted rows. Name their table.")
        if "**" in first or not is_whole:
            raise InputError(f"Spark would skip files in folders below {first}. Give a DataFrame.")
        return self._view_of(rows)

    def _are_in_lake(self, files: Iterable[str]) -> bool:
        """Is a folder above any of them a Delta, Hudi or Iceberg table? One glob probes a depth."""
        folders = defaultdict[tuple[str, int], set[str]](set)
        for file in map(urlsplit, files):
            for folder in PurePosixPath(unquote(file.path)).parents:
                if "=" not in folder.name:  # a partition
                    literal = re.sub(r"[\\{}[\]*?,]", r"\\\g<0>", f"{folder}/".lstrip("/"))
                    folders[f"{file.scheme}://{file.netloc}", len(folder.parts)].add(literal)
        for (store, _depth), found in folders.items():
            marks = ",".join(folder + mark for folder in found for mark in _LAKE_MARKS)
            with suppress(*self.driver_errors):  # there is none, or it may not be listed
                _ = self.session.read.format("binaryFile").load(f"{store}/{{{marks}}}").schema
                return True
        return False

    def _view_of(self, rows: Any) -> Name:
        view = self._new_table("source", temporary=True)
        self._scratch.append(view)
        rows.createTempView(view.name)
        self._users_relations.add(self.dialect.path(view))
        return view

    def ingest(self, select: Sql) -> Table:
        local, types, fields = self.local(), {}, []
        for column in local.records("engine.types", select=select):
            own = column["type"]
            cast, name = next(to for of, to in _COUNTERPARTS.items() if re.fullmatch(of, own, re.S))
            types[column["name"]] = Sql(cast or own)
            fields.append(f"{self.dialect.identifier(column['name'])} {name or cast or own}")
        rows = local.relation(local.sql("db/cast", select=select, types=types)).to_arrow_table()
        for index, (name, type) in enumerate(types.items()):
            if type == "INTERVAL":  # it came as microseconds
                rows = rows.set_column(index, name, rows[name].cast("duration[us]"))
        with self._failing_as("db/ingest"):
            view = self._view_of(self.session.createDataFrame(rows, ", ".join(fields)))
        return self.create("db/all", relation=view)

    def extract(self, select: Sql) -> Sql:
        rows = self._run("db/copy", {"select": select}, lambda frame: frame.toArrow())
        return self.local().sql("db/all", relation=self.local().register(rows))

    # Scratch tables

    def insert(self, table: Table, template: str, /, **values: Any) -> None:
        if table.schema:
            super().insert(table, template, **values)
            return
        parts = self._parts[table.name]
        parts.append(self._run(template, values, lambda frame: frame.localCheckpoint()))
        whole = reduce(lambda first, second: first.union(second), parts)
        if len(parts) > _MOST_PARTS:
            width = int(self.session.conf.get("spark.sql.shuffle.partitions"))
            parts[:] = [whole := whole.coalesce(width).localCheckpoint()]
        whole.createOrReplaceTempView(table.name)

    def _new_table(self, step: str, shape: str = "", *, temporary: bool = False) -> Table:
        table = super()._new_table(step, shape, temporary=temporary)
        # Spark hides a folder whose name starts with an underscore.
        return replace(table, name=table.name.lstrip("_"), is_view=not table.schema)

    def _fill(self, table: Table, step: str, select: Sql) -> int:
        def write_out(frame: Any) -> int:
            frame = frame.localCheckpoint(eager=False)
            frame.createTempView(table.name)
            self._parts[table.name] = [frame]
            return int(frame.count())  # this one job also fills the checkpoint

        if not table.schema:
            return self._run("db/copy", {"select": select, "step": step}, write_out)
        self.execute("engine.create", step=step, name=table, select=select, mark=MARK)
        return int(self.record("engine.count", table=table)["n_rows"])

    def _drop(self, tables: list[Table]) -> None:
        for table in tables:  # Spark takes one statement at a time
            super()._drop([table])
            self._parts.pop(table.name, None)

    def check_temporary_tables(self) -> None:
        if self._limits.scratch_schema:
            raise InputError("On Spark, scratch_schema needs into. Give both, or neither.")

    def _scratch_schema(self) -> tuple[str, ...]:
        if (wanted := self._limits.scratch_schema) is None:
            return ()
        if not self._has_schema(schema := tuple(wanted.split("."))):
            raise InputError(f"scratch_schema {wanted!r} does not exist. Create it first.")
        return schema

    # The catalog

    def find(self, name: Name) -> Record | None:
        catalog, spelled = self.session.catalog, self.dialect.path(name)
        with self._failing_as("db/find"):
            if not catalog.tableExists(spelled):
                return None
            found = catalog.getTable(spelled)
            is_implied = found.catalog in (None, catalog.currentCatalog())
        schema = (*[found.catalog] * (not is_implied), *(found.namespace or ()))
        record = {
            "name": Name(found.name, schema),
            "is_table": not found.isTemporary and found.tableType != "VIEW",
            "comment": found.description,
            "primary_key": None,
        }
        self._note_if_users(record)
        return record

    def inputs_of(self, relation: Name | Sql) -> Inputs:
        """Read from the text of the plan, which is all that Spark Connect shows of it."""
        plan = self.record("engine.explain", relation=relation)["plan"]
        tables, paths = set[Name](), set[str]()
        for name in {table or view for table, view in _PLAN_NAME.findall(plan)}:
            with suppress(AmeError):  # an alias may look like a name
                if found := self.find(parse_name(name)):
                    tables.add(found["name"])
        is_complete = "== Physical Plan ==" in plan and "- LogicalRDD [" not in plan
        for count, listed in _PLAN_PATHS.findall(plan):
            # A cached plan keeps the text that it had, which may be cut short.
            roots = re.split(r", (?=\w+:/|\.\.\.)", listed)
            roots = [root for root in roots if root and not root.endswith("...")]
            is_complete &= len(roots) == int(count)
            paths.update(roots)
        if "Scan hive " in plan:  # it shows no location
            files = self._run("db/all", {"relation": relation}, lambda rows: rows.inputFiles())
            paths.update(map(unquote, files))
        local = (re.sub(r"^file:/+", "/", path) for path in paths)
        return Inputs(frozenset(tables), frozenset(local), is_complete)

    def table_names(self) -> list[Record]:
        return [table for table in self._tables_in(()) if "_ame_" not in table["name"]]

    def claim(self, name: Name) -> Name:
        schema = name.schema or (self.session.catalog.currentDatabase(),)
        if not self._has_schema(schema):
            raise InputError(f"Cannot store {name}: there is no such schema. Create it first.")
        if not re.fullmatch(r"[A-Za-z0-9]\w*", name.name, re.ASCII):
            raise InputError(f"into: Spark takes only letters, digits and _ in {name}. Change it.")
        name = Name(name.name.lower(), schema)
        self.find_ours([_part_of(name, "current")], MARK)
        return name

    def _has_schema(self, schema: tuple[str, ...]) -> bool:
        with self._failing_as("db/find"):
            spelled = self.dialect.path(Name(schema[-1], schema[:-1]))
            return bool(self.session.catalog.databaseExists(spelled))

    def _tables_in(self, schema: tuple[str, ...]) -> list[Record]:
        rows = self.records("engine.tables_in", schema=schema and Name(schema[-1], schema[:-1]))
        return [{"schema": row["namespace"], "name": row["tableName"]} for row in rows]

    # Publishing

    def publish(self, prefix: Name, names: Mapping[str, Name], selects: Mapping[str, Sql]) -> None:
        """Spark has no transactions. So each run writes tables of its own, the public names are
        views of one more view that names those tables, and altering that one switches them all."""
        for name, found in self.find_ours(names.values(), MARK).items():
            if found["is_table"]:
                raise InputError(f"{name} exists and is not a view. Drop it, or change into.")
        self.find_ours([current := _part_of(prefix, "current")], MARK)
        version = _new_version(previous := self._version_of(current))
        written = {part: _part_of(prefix, f"{version}_{part}") for part in names}

        def edition(*, is_empty: bool) -> Sql:
            return self.sql("engine.edition", version=version, tables=written, is_empty=is_empty)

        try:
            for part, name in written.items():
                values = {"name": name, "select": selects[part], "mark": MARK}
                self.execute("engine.create", step=f"result/{part}", **values)
            if previous is None:  # the views are empty until all of them are there
                self.execute("engine.view", name=current, select=edition(is_empty=True), mark=MARK)
            older = self.find_all(names.values())
            for part, name in names.items():
                if name not in older:
                    self.execute("engine.window", name=name, current=current, part=part, mark=MARK)
        except BaseException:
            with suppress(AmeError):
                unfinished = [] if previous else [*names.values(), current]
                self._remove_ours([*unfinished, *written.values()])
            raise
        self.execute("engine.switch", current=current, select=edition(is_empty=False))
        for name in names.values() if previous else older:
            self.columns(name)  # a view's first reader records its new columns
        if previous:  # that version stays, for queries that are still reading it
            self._remove_ours(self._versions(prefix, before=previous))

    def remove(self, prefix: Name, names: Iterable[Name]) -> None:
        """The run goes first, and then the switch, after which no view can be read. If this is
        cut short, the rest is found again."""
        run, current = Name(f"{prefix.name}_run", prefix.schema), _part_of(prefix, "current")
        self._remove_ours([run, current, *self._versions(prefix), *names])

    def _overwrite(
        self, name: Name, select: Sql, mark: str, *, is_view: bool, found: Record | None
    ) -> None:
        if is_view:
            self.execute("engine.view", name=name, select=select, mark=mark)
            return
        aside = _part_of(name, _new_version())
        self.execute("engine.create", step="db/replace", name=aside, select=select, mark=mark)
        retired = _part_of(name, _new_version())
        if found:
            self.execute("engine.rename", old=name, new=retired)
        self.execute("engine.rename", old=aside, new=name)
        self.execute("db/drop", tables=[retired])

    def _version_of(self, current: Name) -> str | None:
        """None unless a run has been published whole."""
        try:
            rows = self.find(current) and self.records("engine.version_of", current=current)
        except DatabaseError as error:
            if "TABLE_OR_VIEW_NOT_FOUND" not in error.reason:
                raise
            return None
        return rows[0]["version"] if rows else None

    def _versions(self, prefix: Name, before: str = "~") -> list[Name]:
        """The tables that earlier runs wrote, whether or not they lived to publish them."""
        pattern = re.compile(rf"{_part_of(prefix, '').name}(\d{{20}}[0-9a-f]{{4}})_[a-z]+")
        found = (pattern.fullmatch(table["name"]) for table in self._tables_in(prefix.schema))
        return [Name(each[0], prefix.schema) for each in found if each and each[1] < before]

    def _remove_ours(self, names: Iterable[Name]) -> None:
        for name in names:
            if (found := self.find(name)) and MARK in (found["comment"] or ""):
                table = Table(name.name, name.schema, is_view=not found["is_table"])
                self.execute("db/drop", tables=[table])

    # Statements

    def _send[T](self, statement: str, read: Callable[[Any], T]) -> T:
        timeout, timed_out = self._limits.statement_timeout, threading.Event()

        def interrupt_when_late() -> None:
            # A statement is several jobs, and an interrupt between two of them is lost.
            while not done.wait(0.2 if timed_out.is_set() else timeout):
                timed_out.set()
                self._tags.interrupt(self._token)

        done = threading.Event()
        if timeout:
            threading.Thread(target=interrupt_when_late, daemon=True).start()
        try:
            with self._settings_for(statement):
                return read(self.session.sql(statement))
        except KeyboardInterrupt:
            self._tags.interrupt(self._token)
            raise
        except self.driver_errors:
            if timed_out.is_set():
                raise PySparkException(f"it ran past statement_timeout ({timeout:g} s).") from None
            raise
        finally:
            done.set()

    def _reason(self, error: Exception) -> str:
        return re.split(r"\n\tat |\n== SQL|; line \d|\nJVM stack|;\n", str(error).strip())[0]

    def _records(self, cursor: Any) -> list[Record]:
        return [row.asDict() for row in cursor.collect()]

    def _columns(self, cursor: Any) -> list[Column]:
        return [
            Column(field.name, _KINDS.get(field.dataType.typeName(), "other"), Name(field.name))
            for field in cursor.schema
        ]

    def _frame(self, cursor: Any) -> pd.DataFrame:
        with self.local().showing(cursor.toArrow()) as rows:
            return self.local().frame("db/all", relation=rows)

    def _arrays(self, cursor: Any) -> dict[str, NDArray[np.generic]]:
        rows = cursor.toArrow()
        return {name: rows[name].to_numpy().copy() for name in rows.column_names}


def _is_connect(session: Any) -> bool:
    return hasattr(type(session), "_active_session")


def _disconnect(session: Any, parts: dict[str, list[Any]]) -> None:
    """A client that is still open when Python ends keeps it from exiting."""
    parts.clear()
    with suppress(PySparkException):
        session.client.release_session()
    session.client.close()


def _part_of(prefix: Name, part: str) -> Name:
    return Name(f"{prefix.name}_ame_{part}", prefix.schema)


def _new_version(previous: str | None = None) -> str:
    """It sorts after the previous one, even if that one's clock was ahead."""
    moment = max(int(f"{datetime.now(UTC):%Y%m%d%H%M%S%f}"), int((previous or "0")[:20]) + 1)
    return f"{moment}{secrets.token_hex(2)}"
