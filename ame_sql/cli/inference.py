"""The commands that analyse a stored result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

import ame_sql
from ame_sql.cli.flags import db_flag, flags_of, json_flag, keywords_of, prefix_argument
from ame_sql.cli.output import json_rows, print_frame, print_json
from ame_sql.settings.inference import ANALYSES
from ame_sql.settings.options import Options


def _command(
    method: str, options: type[Options], show: Callable[[str, Any, bool], None]
) -> click.Command:
    @click.command(method.replace("_", "-"), params=flags_of(options), help=options.__doc__)
    @prefix_argument
    @db_flag
    @json_flag
    def command(prefix: str, db: str | None, as_json: bool, **given: Any) -> None:
        keywords = keywords_of(options, given)
        options.of(keywords)
        show(method, getattr(ame_sql.load(prefix, db), method)(**keywords), as_json)

    return command


def _show_model(_: str, table: Any, as_json: bool) -> None:
    if as_json:
        print_json({"coefficients": json_rows(table), **table.attrs})
        return
    print_frame("", table, as_json)
    for line in [f"Estimates are on the {table.attrs['scale']} scale.", *table.attrs["notes"]]:
        click.echo(line)


def _show_finding(_: str, finding: Any, as_json: bool) -> None:
    parts = {field.name: getattr(finding, field.name) for field in fields(finding)}
    frames = {name: part for name, part in parts.items() if hasattr(part, "columns")}
    if as_json:
        tables = {name: json_rows(frame) for name, frame in frames.items()}
        print_json({"summary": str(finding)} | parts | tables)
        return
    click.echo(str(finding))
    for name, frame in frames.items():
        click.echo()
        if name == "curves" and len(frame) > 100:
            click.echo(f"The curves have {len(frame):,} rows: see them with --times or --json.")
        else:
            print_frame(name, frame, as_json)


_SHOWN = {"regress": _show_model} | dict.fromkeys(
    ["test", "sensitivity", "survival"], _show_finding
)
COMMANDS = [
    _command(name, options, _SHOWN.get(name, print_frame)) for name, options in ANALYSES.items()
]
