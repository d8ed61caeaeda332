"""What commands print to standard output."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from ame_sql.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

    from ame_sql.results.base import BaseResult
    from ame_sql.settings.common import OutputOptions

NO_REPORT = "A report is of a match, not of scores or a policy. Leave out report."


class Addition(NamedTuple):
    """What a job adds to a result's JSON object, and to its summary."""

    members: dict[str, Any]
    paragraphs: Sequence[str] = ()
    questions: Mapping[str, Any] = {}  # that its report answers too


NOTHING = Addition({})


def print_json(value: dict[str, Any]) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def announce(value: dict[str, Any], text: object, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        click.echo(text)


def presented(result: object, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a report or plot that were given. Only a match takes any."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if given and not hasattr(result, "matched_data"):
        raise InputError(f"Only a match's report and plots take {listing(given)}. Leave that out.")
    return given


def deliver(
    result: BaseResult[Any], output: OutputOptions, as_json: bool, more: Addition = NOTHING
) -> None:
    """Export a result if that was asked for, and print it."""
    files = result.export(output.out, output.format) if output.out else []
    report = None
    if output.report:
        if not hasattr(result, "report"):
            raise InputError(NO_REPORT)
        words = {"title": output.title, "labels": output.labels}
        report = str(
            result.report(output.report, **presented(result, words | dict(more.questions)))
        )
    if as_json:
        written = {"files": list(map(str, files)), "report": report}
        written = {name: paths for name, paths in written.items() if paths}
        print_json(result.to_dict() | more.members | written)
        return
    click.echo("\n\n".join([str(result), *more.paragraphs]))
    if files:
        click.echo(f"Exported {len(files)} {output.format} files to {files[0].parent}.")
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


def print_model(table: Any, as_json: bool) -> None:
    if as_json:
        print_json({"coefficients": json_rows(table), **table.attrs})
        return
    print_frame("", table, as_json)
    for line in [f"Estimates are on the {table.attrs['scale']} scale.", *table.attrs["notes"]]:
        click.echo(line)


def print_finding(finding: Any, as_json: bool) -> None:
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


def print_code(name: str, code: str, as_json: bool) -> None:
    """SQL and YAML are saved to files, so they are UTF-8 whatever the terminal's encoding."""
    announce({name: code}, code.encode(), as_json)


def print_path(name: str, path: object, as_json: bool) -> None:
    announce({name: str(path)}, f"Wrote the {name} to {path}.", as_json)
