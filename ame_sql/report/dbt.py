"""A dbt sources.yml for a stored result: what each table and column holds, and their tests."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ame_sql.db.values import Record
from ame_sql.errors import InputError
from ame_sql.store.format import LAYOUTS
from ame_sql.store.glossary import COLUMN_MEANINGS, TABLE_MEANINGS
from ame_sql.store.record import MatchRun
from ame_sql.store.tables import Finished


def sources(finished: Finished[MatchRun]) -> str:
    storage, run, tables = finished.storage, finished.run, LAYOUTS["match"].public
    if storage.prefix is None:
        raise InputError("dbt can read only a stored result. Run the match with into.")
    *database, schema = storage.names["run"].schema
    name = re.sub(r"\W", "_", storage.names["run"].name.removesuffix("_run"))
    tests, kept = _tests(name), run.columns.keep
    copied = {
        stored: f"The source's {column}, as it was matched." for column, stored in kept.items()
    }
    with storage.open() as db:
        columns = {table: db.columns(storage.names[table]) for table in tables}

    def describe(table: str, column: str) -> Record:
        meanings = COLUMN_MEANINGS[table] | (copied if table == "units" else {})
        return {
            "name": verbatim(column),
            "description": verbatim(meanings.get(column, "")),
            "data_tests": tests.get(f"{table}.{column}"),
        }

    source = {
        "name": name,
        "description": f"A match by ame_sql's {run.method}.",
        "database": database and verbatim(database[0]),
        "schema": verbatim(schema),
        "tables": [
            {
                "name": table,
                "identifier": verbatim(storage.names[table].name),
                "description": TABLE_MEANINGS[table],
                "columns": [describe(table, column.name) for column in columns[table]],
            }
            for table in tables
        ],
    }
    return "\n".join(_yaml({"version": 2, "sources": [source]}))


def _tests(source: str) -> dict[str, list[Any]]:
    def among(*values: str) -> Record:
        return {"accepted_values": {"arguments": {"values": list(values)}}}

    def found_in(table: str, field: str) -> Record:
        to = f"source('{source}', '{table}')"
        return {"relationships": {"arguments": {"to": to, "field": field}}}

    key = ["unique", "not_null"]
    statuses = among("matched", "unmatched", "holdout", "missing", "trimmed")
    return {
        "units.unit_id": key,
        "units.status": ["not_null", statuses],
        "units.group_id": [found_in("groups", "group_id")],
        "units.weight": ["not_null"],
        "groups.group_id": key,
        "members.group_id": ["not_null", found_in("groups", "group_id")],
        "members.unit_id": ["not_null", found_in("units", "unit_id")],
        "iterations.iteration": key,
        "effects.estimand": [among("ATT", "ATE", "ATC")],
        "balance.covariate": ["not_null"],
        "run.run_id": key,
    }


def _yaml(value: Any) -> Iterator[str]:
    """The lines of mappings, lists and scalars, less any empty value. JSON's scalars are YAML's."""
    if isinstance(value, dict):
        for key, item in value.items():
            if item and isinstance(item, dict | list):
                yield f"{key}:"
                yield from (f"  {line}" for line in _yaml(item))
            elif item:
                yield f"{key}: {next(_yaml(item))}"
    elif isinstance(value, list):
        for item in value:
            yield from (f"{'  ' if at else '- '}{line}" for at, line in enumerate(_yaml(item)))
    else:
        yield json.dumps(value, ensure_ascii=False)


# Keeps users' names and values from being run by dbt, which reads every file as Jinja.


JINJA = re.compile(r"\{[{%#]")


def verbatim(text: str, opening: str = "{}", closing: str = "{}") -> str:
    """Text that Jinja leaves as it is. `opening` and `closing` lay out the marks around it."""
    if not JINJA.search(text):
        return text
    if re.search(r"\{%[-+]?\s*endraw", text):
        raise InputError("A name or value holds '{% endraw', which dbt would run. Rename it.")
    return opening.format("{% raw %}") + text + closing.format("{% endraw %}")
