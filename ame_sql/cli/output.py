"""What commands print to standard output."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import pandas as pd

    from ame_sql.result.outlet import Outlet
    from ame_sql.result.result import Result
    from ame_sql.result.stored import Stored


def print_json(value: dict[str, Any]) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def deliver(result: Result | Stored, outlet: Outlet, as_json: bool) -> None:
    """Export a result if that was asked for, and print it."""
    files = result.export(outlet.out, outlet.format) if outlet.out else []
    if as_json:
        print_json(result.to_dict() | ({"files": list(map(str, files))} if files else {}))
        return
    click.echo(str(result))
    if files:
        click.echo(f"Exported {len(files)} {outlet.format} files to {files[0].parent}.")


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
