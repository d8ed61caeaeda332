"""What commands print to standard output."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import pandas as pd

    from ame_sql.result.result import Result


def print_json(value: dict[str, Any]) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def print_result(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo(str(result))


def print_frame(name: str, frame: pd.DataFrame, as_json: bool) -> None:
    if as_json:
        rows = frame.to_json(
            orient="records", double_precision=15, date_format="iso", default_handler=str
        )
        print_json({name: json.loads(rows)})
    elif frame.empty:
        click.echo("No rows.")
    else:
        click.echo(frame.dropna(axis=1, how="all").to_string(index=False, na_rep=""))
