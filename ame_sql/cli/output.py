"""What commands print to standard output."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from ame_sql.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from ame_sql.results.base import BaseResult
    from ame_sql.settings.common import OutputOptions

NO_REPORT = "A report is of a match, not of scores or a policy. Leave out report."


def print_json(value: dict[str, Any]) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def announce(value: dict[str, Any], text: object, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        click.echo(text)


def deliver(result: BaseResult, outlet: OutputOptions, as_json: bool) -> None:
    """Export a result if that was asked for, and print it."""
    files = result.export(outlet.out, outlet.format) if outlet.out else []
    report = None
    if outlet.report:
        if not hasattr(result, "report"):
            raise InputError(NO_REPORT)
        report = str(result.report(outlet.report))
    if as_json:
        written = {"files": list(map(str, files)), "report": report}
        print_json(result.to_dict() | {name: paths for name, paths in written.items() if paths})
        return
    click.echo(str(result))
    if files:
        click.echo(f"Exported {len(files)} {outlet.format} files to {files[0].parent}.")
    if report:
        click.echo(f"Wrote the report to {report}.")


def json_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    text = frame.to_json(
        orient="records", double_precision=15, date_format="iso", default_handler=str
    )
    rows: list[dict[str, Any]] = json.loads(text)
    for name, column in frame.select_dtypes("float").items():  # pandas rounds a tiny p-value to 0
        for row, value in zip(rows, column.tolist(), strict=True):
            row[name] = None if row[name] is None else value
    return rows


def print_frame(name: str, frame: pd.DataFrame, as_json: bool) -> None:
    if as_json:
        print_json({name: json_rows(frame)})
    elif frame.empty:
        click.echo("No rows.")
    else:
        click.echo(frame.dropna(axis=1, how="all").to_string(index=False, na_rep=""))
