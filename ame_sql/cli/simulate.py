"""The command that makes synthetic data."""

from pathlib import Path
from typing import Any

import click

from ame_sql.cli.flags import flags_of, json_flag, keywords_of, show_sql_flag, showing_sql
from ame_sql.cli.output import announce
from ame_sql.errors import InputError
from ame_sql.settings import Simulation


@click.command(help=Simulation.__doc__, params=flags_of(Simulation))
@click.option("--out", type=Path, metavar="FILE", help="A new .parquet or .csv file to write.")
@json_flag
@show_sql_flag
def simulate(out: Path | None, as_json: bool, show_sql: bool, **given: Any) -> None:
    settings = Simulation.of(keywords_of(Simulation, given))
    if bool(out) == bool(settings.into):
        raise InputError("Say where the rows go: either --into TABLE with --db, or --out FILE.")
    from ame_sql.runner import simulation

    with showing_sql(show_sql):
        made = str(simulation.write(settings, out) if out else simulation.run(settings))
    text = f"Made {made}: {settings.rows:,} rows with a true effect of {settings.effect:g}."
    announce({"source": made, "rows": settings.rows, "effect": settings.effect}, text, as_json)
