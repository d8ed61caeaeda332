"""What a DuckDB query reads, from DuckDB's own parse tree and catalog. No row is read."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ame_sql.db.database import Database
from ame_sql.db.values import Inputs, Name, Record, Sql

_FILE_READER = re.compile(
    r"read_\w+|parquet_\w+|(delta|iceberg|sqlite)_scan|st_read|sniff_csv|glob"
)
_READS_NOTHING = re.compile(
    r"range|generate_series|unnest|repeat(_row)?|json_each|json_tree|pandas_scan|duckdb_\w+"
)


def read_by(db: Database, relation: Name | Sql) -> Inputs:
    walk = _Walk(db)
    if isinstance(relation, Name):
        walk.table(relation, _Scope())
    else:
        walk.query(db.record("engine.parse", query=db.sql("db/all", relation=relation)), _Scope())
    return Inputs(frozenset(walk.tables), frozenset(walk.paths), walk.is_complete)


@dataclass(frozen=True)
class _Scope:
    """What names mean at one point of a query."""

    schema: tuple[str, ...] = ()  # of the enclosing view, which is searched first
    ctes: frozenset[str] = frozenset()
    macros: frozenset[str] = frozenset()  # those being expanded
    arguments: Mapping[str, list[str] | None] = field(default_factory=dict)  # of the innermost


class _Walk:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.tables: set[Name] = set()
        self.paths: set[str] = set()
        self.is_complete = True

    def query(self, parsed: Record, scope: _Scope) -> None:
        tree = json.loads(parsed["tree"])
        self.is_complete &= not tree["error"]
        self._visit(tree, scope)

    def table(self, name: Name, scope: _Scope) -> None:
        if not name.schema and name.name.lower() in scope.ctes:
            return
        found = self._db.find(name)
        is_temporary = found and found["catalog"] == "temp"
        if scope.schema and len(name.schema) < 2 and not is_temporary:
            near = (scope.schema[0], *name.schema) if name.schema else scope.schema
            found = self._db.find(Name(name.name, near)) or found
        if not found:
            if "." in (path := ".".join((*name.schema, name.name))):
                self._add_path(path)
            else:  # a Python variable
                self.is_complete = False
        elif found["name"] not in self.tables:
            self.tables.add(found["name"])
            if not found["is_table"]:
                parsed = self._db.record("engine.parse_view", view=found)
                self.query(parsed, _Scope((found["catalog"], found["schema"])))

    def _visit(self, node: Any, scope: _Scope) -> None:
        if isinstance(node, list):
            for item in node:
                self._visit(item, scope)
        if not isinstance(node, dict):
            return
        for cte in node.pop("cte_map", {}).get("map", ()):  # each sees those before it
            self._visit(cte["value"], scope)
            scope = replace(scope, ctes=scope.ctes | {cte["key"].lower()})
        match node:
            case {"type": "RECURSIVE_CTE_NODE"}:
                self._visit(node.pop("left"), scope)
                scope = replace(scope, ctes=scope.ctes | {node["cte_name"].lower()})
            case {"type": "BASE_TABLE"}:
                *schema, name = node["qualified_name"]["path"]
                self.table(Name(name, tuple(schema)), scope)
            case {"type": "TABLE_FUNCTION"}:
                self._table_function(node["function"], scope)
            case {"type": "FUNCTION"}:
                self._expand_macro(node, scope)
        self._visit(list(node.values()), scope)

    def _table_function(self, call: Record, scope: _Scope) -> None:
        name = call["function_name"].lower()
        if name in self._macros or _READS_NOTHING.fullmatch(name):
            return
        arguments = call.get("arguments")
        is_reader = _FILE_READER.fullmatch(name) and arguments
        paths = _texts(call["arguments"][0]["expression"], scope) if is_reader else None
        self.is_complete &= paths is not None
        for path in paths or ():
            self._add_path(path)
            if "parquet" in name and os.path.isdir(os.path.expanduser(path)):
                self._add_path(f"{path}/**/*.parquet")  # so that a lake table's files are seen

    def _expand_macro(self, call: Record, scope: _Scope) -> None:
        name = call["function_name"].lower()
        if name in scope.macros:
            return
        for macro in self._macros.get(name, ()):
            given = zip(macro["parameters"], call.get("arguments", ()), strict=False)
            arguments = {
                (each.get("name") or parameter).lower(): _texts(each["expression"], scope)
                for parameter, each in given
            }
            inner = replace(scope, macros=scope.macros | {name}, arguments=arguments)
            self.query(macro, inner)

    def _add_path(self, path: str) -> None:
        path = os.path.expanduser(path.removeprefix("file://"))
        if "://" not in path:  # nothing is written to a URL, and one may hold a secret
            self.paths |= {os.path.abspath(os.path.join(each, path)) for each in self._folders}

    @cached_property
    def _folders(self) -> list[str]:
        """Where a relative path is looked for."""
        searched = self._db.record("engine.setting", setting="file_search_path")["value"]
        return ["", *(searched or "").split(",")]

    @cached_property
    def _macros(self) -> dict[str, list[Record]]:
        macros: dict[str, list[Record]] = {}
        for macro in self._db.records("engine.parse_macros"):
            macros.setdefault(macro["name"], []).append(macro)
        return macros


def _texts(expression: Record, scope: _Scope) -> list[str] | None:
    """The value of a string or a list of strings; None if it is computed."""
    match expression:
        case {"literal": {"kind": "STRING", "text": text}}:
            return [text]
        case {"column_names": [name]}:
            return scope.arguments.get(name.lower())
        case {"function_name": "list_value", "arguments": arguments}:
            items = [_texts(each["expression"], scope) for each in arguments]
            return None if None in items else [text for item in items for text in item or ()]
    return None
