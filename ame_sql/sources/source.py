"""A table, view, query, file or frame, as columns that SQL can read."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ame_sql.db.database import Database
from ame_sql.db.duck import local_duckdb
from ame_sql.db.local import LocalDuckDB
from ame_sql.db.values import Column, Name, Record, Sql, nested, parse_name
from ame_sql.errors import DatabaseError, InputError, listing, refuse_credentials, suggestion
from ame_sql.settings import Roles, Settings
from ame_sql.settings.common import hide_secrets, join_names, split_names
from ame_sql.sources.files import labelled, open_files
from ame_sql.sources.files.cells import Usage
from ame_sql.sources.files.paths import find_files, looks_like_file, parquet_for_cluster
from ame_sql.sources.files.remote import find_remote, is_url
from ame_sql.sources.frames import readable
from ame_sql.sources.keys import ROW_NUMBER, Key, parts_of

SourceKind = Literal["table", "query", "file", "frame"]
_FILE_OPTIONS = {
    "encoding": ("CSV", "JSON", *labelled.FORMATS),
    "decimal": ("CSV", "JSON", "xlsx"),
    "na_values": ("CSV", "JSON", "xlsx", *labelled.FORMATS),
    "sheet": ("xlsx",),
    "column_names": ("CSV",),
}
_QUERY = re.compile(r"(\s|--[^\n]*\n|/\*.*?\*/|\()*(select|with|from|values)[\s(*]", re.I | re.S)


@dataclass(frozen=True)
class Source:
    db: Database
    kind: SourceKind
    label: str  # names a table, query or file well enough to open it again
    relation: Name | Sql
    is_local: bool  # is it a file or frame that `db.local()` reads?
    columns: Sequence[Column]  # each `ref` is an alias, so users' names appear in one place
    originals: Mapping[Name, Name]  # from alias to the relation's own column
    rescans: bool  # is a second scan cheap, and sure to give the same rows?
    primary_key: Sequence[str] = ()
    numbered_by: Sequence[Column] = ()  # whose values order the row numbers; else as rows come
    is_copy: bool = False
    is_expanded: bool = False  # are its rows repeated, by `frequency`?
    categories: frozenset[Name] = frozenset()  # the columns whose own type says so
    problems: Mapping[Name, str] = field(default_factory=dict)  # why a column is unusable
    hint: str = ""  # why a file's column may not be found under its name
    meanings: Mapping[Name, Record] = field(default_factory=dict)  # see `cells.interpreted`
    as_written: Source | None = None  # a file, with its columns of no role left uninterpreted
    narrowed: Callable[[Sequence[str]], Name] | None = None  # `relation`, with just some columns

    @property
    def _is_steady(self) -> bool:
        return self.is_copy or (self.rescans and (self.is_local or self.db.has_snapshot))

    @property
    def is_remote(self) -> bool:
        """Is each read a copy out of a warehouse, as under compute="local"?"""
        return isinstance(self.db, LocalDuckDB) and not (self.is_local or self.is_copy)

    def find(self, name: str) -> Column | None:
        """The column of this name, spelled as it was asked for."""
        indexes = ordinals_of(name, [column.name for column in self.columns])
        if len(indexes) > 1:
            found = listing(self.columns[index].name for index in indexes)
            raise InputError(f"{name!r} could be any of the columns {found}. Rename one.")
        return replace(self.columns[indexes[0]], name=name) if indexes else None

    def column(self, name: str, option: str) -> Column:
        if found := self.find(name):
            return found
        raise self.no_column(name, option)

    def no_column(self, name: str, option: str) -> InputError:
        hint = self.hint or suggestion(name, (column.name for column in self.columns))
        return InputError(f"{option}: there is no column {name!r} in {self}. {hint}")

    def names_in(self, text: str) -> list[str]:
        """An option's one name, or its several if no column is called by the whole text."""
        names = [] if self.find(text) else split_names(text)
        return names if len(names) > 1 and all(names) else [text]

    def id_column(self, asked: str | Literal[False] | None, option: str = "id") -> Column:
        """What tells the rows apart. By default `id`, else the primary key, else their number."""
        names = self.names_in(asked) if asked else []
        if asked is None:
            names = ["id"] if self.find("id") else list(self.primary_key)
        parts = [self.column(name, option).unconverted() for name in names]
        if len(parts) < 2:
            return parts[0] if parts else ROW_NUMBER
        name = ",".join(names)
        if self.names_in(name) != names:
            name = join_names(names)
        return Key(name, "text", Name("row_key"), tuple(parts))

    @property
    def reader(self) -> Database:
        """The database that can run `query`."""
        return self.db.local() if self.is_local and not self.is_copy else self.db

    def select(self, columns: Iterable[Column]) -> Name | Sql:
        """These columns under their aliases, as a relation of `db` that can be scanned often."""
        columns = list(columns)
        refs = [part.ref for column in columns for part in parts_of(column)]
        if problems := [self.problems[ref] for ref in refs if ref in self.problems]:
            raise InputError("\n".join([f"In {self}:", *dict.fromkeys(problems)]))
        if self.is_remote and all(column.ref in self.originals for column in columns):
            return self._fetch(columns)
        query = self.query(columns)
        if self._is_steady and not self._order(columns):
            return nested(query)
        if self.is_local and not self.is_copy:
            return self.db.ingest(query)
        return self.db.create("db/copy", select=query)

    def copied(self, columns: Iterable[Column]) -> Source:
        """With just these columns, as rows of `db` that do not change between statements."""
        columns = list({column.ref: column for column in columns}.values())
        return self._as_copy(self.select(columns), columns)

    def _as_copy(self, relation: Name | Sql, columns: Iterable[Column]) -> Source:
        aliases = {column.ref: column.ref for column in columns}
        order = [column for column in self.numbered_by if column.ref in aliases]
        return replace(self, relation=relation, originals=aliases, numbered_by=order, is_copy=True)

    def settled(self) -> Source:
        """This source as rows of `db` that do not change between statements.

        It is for passing rows on: a file's columns that have no role are as written."""
        if self.as_written:
            return self.as_written.settled()
        if self._is_steady:
            return self
        whole = replace(self, problems={})  # a column in doubt is carried along as text
        return whole.copied([*self.columns, *[ROW_NUMBER] * self.is_local])

    def first_rows(self, columns: Sequence[Column], most: int) -> Source:
        """Of a remote source."""
        return self._as_copy(self._fetch(columns, most), columns)

    def _fetch(self, columns: Iterable[Column], most: int | None = None) -> Name:
        assert isinstance(self.db, LocalDuckDB)
        return self.db.fetch(self.relation, {c.ref: self.originals[c.ref] for c in columns}, most)

    def query(self, columns: Iterable[Column]) -> Sql:
        columns = list(columns)
        order, own = self._order(columns), self.originals
        read = [part for c in columns for part in ([c] if c.ref in own else parts_of(c))]
        read = list({c.ref: c for c in [*read, *order] if c.ref in own}.values())
        if self.is_remote:
            return self._as_copy(self._fetch(read), read).query(columns)
        relation = self.relation
        if self.narrowed and not self.is_copy:
            relation = self.narrowed([own[column.ref].name for column in read])

        def as_stored(columns: Iterable[Column]) -> list[Column]:
            return [replace(column, ref=own[column.ref]) for column in columns]

        aliases = {
            c.ref: own.get(c.ref) or (as_stored(c.parts) if isinstance(c, Key) else None)
            for c in columns
        }
        values: Record = {"relation": relation, "aliases": aliases, "order": as_stored(order)}
        return self.reader.sql("data/source", **values)

    def _order(self, columns: Sequence[Column]) -> Sequence[Column]:
        """What the rows must be sorted by, to give these columns."""
        is_needed = ROW_NUMBER in columns and ROW_NUMBER.ref not in self.originals
        return self.numbered_by if is_needed else ()

    def __str__(self) -> str:
        return f"the {self.kind}" if self.kind in ("query", "frame") else self.label


def ordinals_of(name: str, names: Sequence[str]) -> list[int]:
    """Where a name stands: as written, or else ignoring case and surrounding spaces."""
    exact = [index for index, known in enumerate(names) if known == name]
    folded = name.strip().casefold()
    return exact or [at for at, known in enumerate(names) if known.strip().casefold() == folded]


def kind_of(source: Any) -> SourceKind:
    if not isinstance(source, str):
        return "file" if isinstance(source, os.PathLike) else "frame"
    if _QUERY.match(source) and not os.path.isfile(source):
        return "query"
    return "file" if looks_like_file(source) else "table"


def open_source(
    db: Database, source: Any, roles: Roles | None = None, *, is_format_1: bool = False
) -> Source:
    """`roles` say how to read a file, and which names its header has.

    With `is_format_1`, a file is read as it was for a result of that format."""
    is_members = source is not getattr(roles, "source", source) and source is getattr(
        roles, "members", None
    )
    source = hide_secrets(source)
    if isinstance(source, str | os.PathLike):
        refuse_credentials(os.fspath(source), "The source")
    kind = kind_of(source)
    if isinstance(roles, Settings):
        check_file_options(roles)
    if kind == "frame":
        if own := db.adopt(source):
            return _describe(db, kind, type(source).__name__, own, rescans=False)
        return _open_frame(db, source)
    if kind == "file":
        if db.reads_parquet and (found := parquet_for_cluster(os.fspath(source))):
            label, paths, folder = found
            return _describe(db, kind, label, db.read_parquet(paths, folder), rescans=True)
        if "://" in os.fspath(source) and not is_url(source):
            raise InputError("A URL must begin with s3://, https:// or http://. Download the file.")
        path = source if is_url(source) else os.path.abspath(os.path.expanduser(source))
        roles = roles or Roles(source=source, covariates=["all"])
        return _open_files(db, path, Usage(roles, is_members, is_format_1))
    if kind == "query":
        text = re.sub(r";[\s;]*(--[^\n]*\s*)*$", "", source.strip())
        return _describe(db, kind, text, Sql(f"(\n{text}\n)"), rescans=False)
    table = find_table(db, source)
    rescans = table["is_table"] and not isinstance(db, LocalDuckDB)
    opened = _describe(db, kind, str(table["name"]), table["name"], rescans=rescans)
    return replace(opened, primary_key=table["primary_key"] or ())


def find_table(db: Database, text: str) -> Record:
    name = parse_name(text)
    if found := db.find(name) or db.find(parse_name(text, fold=True)):
        return found
    known = db.table_names()
    names = [f"{t['schema']}.{t['name']}" if name.schema else t["name"] for t in known]
    elsewhere = [f"{t['schema']}.{text}" for t in known if t["name"] == text]
    hint = suggestion(text, elsewhere or names) or "Say which database holds it, with db."
    raise InputError(f"There is no table or view {text!r}. {hint}")


def check_file_options(settings: Roles) -> None:
    """An option that fits neither the source nor the holdout is refused, not ignored."""
    for option, formats in _FILE_OPTIONS.items():
        if getattr(settings, option) is None:
            continue
        files = (s for s in (settings.source, settings.other_source()) if kind_of(s) == "file")
        found = (find_remote(each) if is_url(each) else find_files(each) for each in files)
        if not any(each.format in (*formats, "zip") for each in found):
            raise InputError(
                f"{option} applies only to {' or '.join(formats)} files. Leave it out."
            )


def _open_files(db: Database, path: str, usage: Usage) -> Source:
    table = open_files(local_duckdb(db), path, usage)
    rescans = table.rescans and db.local() is db

    def describe(relation: Name | Sql) -> Source:
        return _describe(
            db, "file", path, relation, rescans=rescans, is_local=True, names=table.names
        )

    source = describe(table.relation)
    return replace(
        source,
        problems={source.columns[index].ref: text for index, text in table.problems.items()},
        meanings={source.columns[index].ref: each for index, each in table.meanings.items()},
        hint=table.hint,
        categories=frozenset(c.ref for c in source.columns if c.name in table.categories),
        narrowed=table.narrowed,
        as_written=describe(table.as_written) if table.as_written else None,
    )


def _open_frame(db: Database, given: Any) -> Source:
    frame = readable(given)
    if frame.has_objects:
        local_duckdb(db).type_objects_by_every_row()
    relation = local_duckdb(db).register(frame.rows)
    source = _describe(
        db, "frame", type(given).__name__, relation, rescans=False, is_local=True, names=frame.names
    )
    return replace(source, categories=frozenset(source.columns[at].ref for at in frame.categories))


def _describe(
    db: Database,
    kind: SourceKind,
    label: str,
    relation: Name | Sql,
    *,
    rescans: bool,
    is_local: bool = False,
    names: Sequence[str] | None = None,
) -> Source:
    try:
        fields = db.fields(relation) if isinstance(db, LocalDuckDB) and not is_local else []
        own = [f.column for f in fields] or (db.local() if is_local else db).columns(relation)
    except DatabaseError as error:
        if kind == "table":
            raise
        raise InputError(f"Could not read the {kind}: {error.reason}") from None
    columns = [
        Column(names[index] if names else column.name, column.kind, Name(f"c{index}"))
        for index, column in enumerate(own)
    ]
    originals = {alias.ref: column.ref for alias, column in zip(columns, own, strict=True)}
    problems = {columns[at].ref: field.problem for at, field in enumerate(fields) if field.problem}
    source = Source(db, kind, label, relation, is_local, columns, originals, rescans)
    # Engines print arrays and the like each in its own way, so those only break ties.
    order = [] if is_local else sorted(columns, key=lambda column: column.kind == "other")
    exact = [column if column.is_number else column.unconverted() for column in order]
    return replace(source, problems=problems, numbered_by=exact)
