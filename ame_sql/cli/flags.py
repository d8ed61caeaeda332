"""Flags made from declared options, and those that every command shares."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from ame_sql.errors import InputError
from ame_sql.settings.options import FLAG, Option, Options

DB_FLAG = click.Option(
    ["--db"],
    metavar="URL|FILE",
    help="A DuckDB file, or a database's URL. Default: $AME_SQL_DB.",
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
show_sql_flag = click.option(
    "--show-sql", is_flag=True, help="Print every statement and its time to standard error."
)


def flags_of(options: type[Options], argument: str | None = None) -> list[click.Parameter]:
    """A flag for each option; the one named `argument` is positional."""
    declared = sorted(options.declared(), key=lambda option: not option.required)
    return [click.Argument([o.name]) if o.name == argument else _flag(o) for o in declared]


def keywords_of(options: type[Options], given: dict[str, Any]) -> dict[str, Any]:
    """The Python keywords for the flags that were given."""
    keywords = {}
    for option in options.declared():
        text = given.get(option.name)
        if text is None or text == ():
            continue
        if option.kind is FLAG:
            keywords[option.name] = text
        elif option.kind.repeatable:
            keywords[option.name] = _merged(option.name, [option.parse(each) for each in text])
        else:
            keywords[option.name] = option.parse(text)
    return keywords


@contextmanager
def showing_sql(wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    from ame_sql.progress import listening

    with listening(
        "ame_sql.sql", logging.DEBUG, lambda r: print(f"{r.getMessage()}\n", file=sys.stderr)
    ):
        yield


def spell_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _flag(option: Option) -> click.Option:
    flag = spell_flag(option.name)
    help = option.help + ("  [required]" if option.required else "")
    if not option.required and option.default not in (None, (), False):
        help += f"  [default: {option.default}]"
    if option.kind is FLAG:
        return click.Option([f"{flag}/--no-{flag[2:]}", option.name], default=None, help=help)
    spellings = dict.fromkeys([flag, flag.lower()])
    return click.Option(
        [*spellings, option.name],
        metavar=option.kind.metavar,
        multiple=option.kind.repeatable,
        help=help,
    )


def _merged(name: str, values: list[Any]) -> Any:
    if any(isinstance(value, int) for value in values):
        if len(values) > 1:
            raise InputError(f"{spell_flag(name)} takes one number, or values by column; not both.")
        return values[0]
    if all(isinstance(value, list) for value in values):
        return [item for value in values for item in value]
    return {name: item for value in values for name, item in (value or {}).items()} or None
