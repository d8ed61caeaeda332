"""The commands that draw a stored result."""

import click

import ame_sql
from ame_sql.cli.flags import db_flag, json_flag, prefix_argument
from ame_sql.cli.output import announce
from ame_sql.report.plots.kinds import KINDS


@click.command(epilog=f"KIND is one of {', '.join(KINDS)}.")
@prefix_argument
@click.argument("kind")
@click.option("--out", metavar="FILE", help="A .png, .svg or .pdf file.  [default: KIND.png]")
@db_flag
@json_flag
def plot(prefix: str, kind: str, out: str | None, db: str | None, as_json: bool) -> None:
    """Draw one plot of a stored result."""
    from ame_sql.results.visuals import check_picture

    path = check_picture(f"{kind}.png" if out is None else out)
    ame_sql.load(prefix, db).plot(kind, path)
    _wrote("plot", str(path), as_json)


@click.command()
@prefix_argument
@click.option(
    "--out",
    metavar="FILE",
    default="report.html",
    show_default=True,
    help="The .html file to write.",
)
@db_flag
@json_flag
def report(prefix: str, out: str, db: str | None, as_json: bool) -> None:
    """Write the HTML report of a stored result."""
    _wrote("report", str(ame_sql.load(prefix, db).report(out)), as_json)


def _wrote(what: str, path: str, as_json: bool) -> None:
    announce({what: path}, f"Wrote the {what} to {path}.", as_json)


COMMANDS = [plot, report]
