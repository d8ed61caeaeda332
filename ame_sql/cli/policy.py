"""The commands that use a stored rule."""

from typing import Any

import click

import ame_sql
from ame_sql.cli.flags import db_flag, json_flag, prefix_argument
from ame_sql.cli.output import announce, print_frame
from ame_sql.errors import InputError
from ame_sql.settings.policy import COLUMNS

source_argument = click.argument("source")
truth_flag = click.option(
    "--truth",
    required=True,
    metavar="NAME,...",
    callback=lambda context, flag, text: COLUMNS.parse(text),
    help="The column of true effects, or a column for each action's true reward.",
)


def _policy(prefix: str, db: str | None) -> Any:
    from ame_sql.results.policy import Policy

    if not isinstance(found := ame_sql.load(prefix, db), Policy):
        raise InputError(f"{prefix!r} is not a policy. Learn one from it with ame-sql policy.")
    return found


@click.command()
@prefix_argument
@db_flag
@json_flag
def value(prefix: str, db: str | None, as_json: bool) -> None:
    """Print a stored policy's cross-fitted value."""
    print_frame("value", _policy(prefix, db).value(), as_json)


@click.command()
@prefix_argument
@source_argument
@click.option("--id", metavar="NAME", help="The column that identifies the rows.")
@click.option("--out", metavar="FILE", help="A .parquet or .csv file to write.")
@db_flag
@json_flag
def predict(
    prefix: str, source: str, id: str | None, out: str | None, db: str | None, as_json: bool
) -> None:
    """Print the action that a stored policy gives each row of a table, query or file."""
    actions = _policy(prefix, db).predict(source, id=id, out=out)
    if not out:
        frame = actions.reset_index() if actions.index.name else actions.to_frame()
        print_frame("actions", frame, as_json)
    else:
        announce({"files": [out]}, f"Made {out}.", as_json)


@click.command()
@prefix_argument
@source_argument
@truth_flag
@db_flag
@json_flag
def regret(prefix: str, source: str, truth: list[str], db: str | None, as_json: bool) -> None:
    """Print a stored policy's regret and accuracy, on rows whose truth is known."""
    print_frame("regret", _policy(prefix, db).regret(source, truth), as_json)


@click.command()
@prefix_argument
@source_argument
@truth_flag
@db_flag
@json_flag
def confusion(prefix: str, source: str, truth: list[str], db: str | None, as_json: bool) -> None:
    """Print how many rows have each truly best action and each action of a stored policy."""
    counts = _policy(prefix, db).confusion(source, truth).stack()
    print_frame("confusion", counts.reset_index(name="n_units"), as_json)


@click.command()
@prefix_argument
@click.argument("path")
@db_flag
def draw(prefix: str, path: str, db: str | None) -> None:
    """Draw a stored policy's tree to a .png, .svg or .pdf file."""
    _policy(prefix, db).plot(path)
    click.echo(f"Made {path}.")


COMMANDS = [value, predict, regret, confusion, draw]
