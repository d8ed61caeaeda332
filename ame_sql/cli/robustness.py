"""The commands that match many times: over orders, and over designs."""

from pathlib import Path
from typing import Any

import click

import ame_sql
from ame_sql.cli.flags import flags_of, json_flag, keywords_of, show_sql_flag, showing_sql
from ame_sql.cli.output import print_json
from ame_sql.errors import InputError
from ame_sql.settings.options import Options
from ame_sql.settings.robustness import Grid, Shuffle


@click.command(help=Shuffle.__doc__, params=flags_of(Shuffle, "source"))
@click.option("--plot", metavar="FILE", help="A .png, .svg or .pdf file for the histogram.")
@click.option("--curves", metavar="FILE", help="A .png, .svg or .pdf file for the survival curves.")
@click.option("--gif", metavar="FILE", help="A .gif file for the curves, or else the histogram.")
@json_flag
@show_sql_flag
def shuffle(as_json: bool, show_sql: bool, **given: Any) -> None:
    keywords, files = _keywords(Shuffle, given), _files(given, "plot", "curves", "gif")
    if "curves" in files and not keywords.get("time"):
        raise InputError("curves needs time and event. Give both, or use plot for the histogram.")
    with showing_sql(show_sql):
        shuffles = ame_sql.shuffle(**keywords)
    for name, path in files.items():
        if name == "gif":
            shuffles.animate(path)
        else:
            shuffles.plot("histogram" if name == "plot" else name, path)
    _deliver(shuffles, files, as_json)


@click.command(params=flags_of(Grid, "source"))
@click.option("--plot", metavar="FILE", help="A .png, .svg or .pdf file for the forest plot.")
@json_flag
@show_sql_flag
def compare(as_json: bool, show_sql: bool, **given: Any) -> None:
    """Match under every design of a grid, and set the estimates side by side.

    A flag that takes a list is an axis of the grid, as in --caliper 0.1,0.2,none.
    """
    keywords, files = _keywords(Grid, given), _files(given, "plot")
    with showing_sql(show_sql):
        comparison = ame_sql.compare(**keywords)
    if files:
        comparison.plot(files["plot"])
    _deliver(comparison, files, as_json)


def _keywords(options: type[Options], given: dict[str, Any]) -> dict[str, Any]:
    return {"progress": True} | keywords_of(options, given)


def _files(given: dict[str, Any], *flags: str) -> dict[str, Path]:
    """The pictures asked for, refused before the work if they cannot be written."""
    from ame_sql.report.plots.kinds import FORMATS
    from ame_sql.results.visuals import check_picture

    return {
        flag: check_picture(given[flag], flag, [".gif"] if flag == "gif" else FORMATS)
        for flag in flags
        if given[flag] is not None
    }


def _deliver(found: Any, files: dict[str, Path], as_json: bool) -> None:
    if as_json:
        print_json(found.to_dict() | {flag: str(path) for flag, path in files.items()})
    else:
        click.echo("\n".join([str(found), *(f"Wrote {path}." for path in files.values())]))


COMMANDS = [shuffle, compare]
