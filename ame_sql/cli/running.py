"""The commands that start a run: one for each method, and one for job files."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Any

import click

import ame_sql
from ame_sql.cli.flags import DB_FLAG, flags_of, json_flag, keywords_of, show_sql_flag, showing_sql
from ame_sql.cli.job import KINDS, Environment, Extras, Job, read_job, routine_of
from ame_sql.cli.manifest import with_tables
from ame_sql.cli.output import announce, print_json
from ame_sql.errors import InputError
from ame_sql.settings import METHODS, Settings, Simulation
from ame_sql.settings.common import OutputOptions
from ame_sql.settings.effects import Routine
from ame_sql.settings.options import Options
from ame_sql.settings.panel import EventStudy
from ame_sql.settings.policy import Learning, StoredRule
from ame_sql.settings.robustness import Grid, Shuffle

(_DBT_PROJECT,) = (flag for flag in flags_of(Extras) if flag.name == "dbt_project")
dry_run_flag = click.option(
    "--dry-run",
    is_flag=True,
    help="Check the source and privileges, print the plan, change nothing.",
)


def _perform(job: Job, dry_run: bool, as_json: bool, show_sql: bool) -> None:
    from ame_sql.cli.plan import perform

    with showing_sql(show_sql):
        perform(job, dry_run, as_json)


@click.command(params=flags_of(Extras))
@click.argument("job", type=Path)
@dry_run_flag
@json_flag
@show_sql_flag
def run(job: Path, dry_run: bool, as_json: bool, show_sql: bool, **given: Any) -> None:
    """Run the job in a TOML file: a `method`, and its keywords.

    Paths in the file are relative to it, and ${NAME} is an environment variable.
    """
    from ame_sql.db.connect import locate

    # What comes from outside the file is relative to where the command was typed.
    flags = keywords_of(Extras, given)
    Extras.of(flags)
    for name in flags.keys() & {"out", "report", "dbt_project"}:
        flags[name] = flags[name] and Path(flags[name]).expanduser().absolute()
    for name in os.environ.keys() & {"DBT_PROJECT_DIR", "DBT_ENGINE_PROJECT_DIR"}:
        os.environ[name] = os.environ[name] and os.path.abspath(os.environ[name])
    environment = Environment()
    with environment.hiding_secrets():
        kind, keywords = read_job(job, environment)
        if "db" not in keywords and isinstance(default := locate(None), Path):
            os.environ["AME_SQL_DB"] = str(default)
        with chdir(job.absolute().parent):
            _perform(Job.of(kind, keywords | flags), dry_run, as_json, show_sql)


@click.command(
    params=[
        click.Argument(["prefix"]),
        click.Option(
            ["--source"], metavar="TEXT", help="The whole table as it is now. Default: the run's."
        ),
        DB_FLAG,
        *(flag for flag in flags_of(Routine) if flag.name != "extend"),
        *flags_of(OutputOptions),
    ]
)
@json_flag
@show_sql_flag
def extend(prefix: str, db: str | None, as_json: bool, show_sql: bool, **given: Any) -> None:
    """Match a stored match's new ids, and keep its existing groups."""
    from ame_sql.cli.plan import perform
    from ame_sql.runner.extending import settings_of
    from ame_sql.store.tables import load

    extras, routine = Extras.of(keywords_of(Extras, given)), Routine.of(keywords_of(Routine, given))
    with showing_sql(show_sql):
        stored = load(prefix, db, None)
        job = Job(settings_of(stored, given["source"]), extras, routine)
        perform(job, False, as_json, stored)


def _command(kind: type[Options], name: str) -> click.Command:
    has_words, has_report = issubclass(kind, Settings), issubclass(kind, Settings | EventStudy)
    takes = {"report": has_report, "title": has_words, "labels": has_words}
    extras = [flag for flag in flags_of(Extras) if takes.get(flag.name or "", True)]
    params = [*flags_of(kind, "source"), *extras, *(flags_of(Routine) if routine_of(kind) else ())]

    @click.command(name.replace("_", "-"), help=kind.__doc__, params=params)
    @dry_run_flag
    @json_flag
    @show_sql_flag
    def command(dry_run: bool, as_json: bool, show_sql: bool, **given: Any) -> None:
        keywords = keywords_of(kind, given) | keywords_of(Extras, given)
        keywords |= keywords_of(Routine, given) if routine_of(kind) else {}
        _perform(Job.of(kind, keywords), dry_run, as_json, show_sql)

    return command


@click.command(help=Shuffle.__doc__, params=[*flags_of(Shuffle, "source"), _DBT_PROJECT])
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
            shuffles.plot("histogram" if name == "plot" else "curves", path)
    _deliver(shuffles, files, as_json)


@click.command(params=[*flags_of(Grid, "source"), _DBT_PROJECT])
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
    return {"progress": True} | with_tables(keywords_of(options, given), given["dbt_project"])


def _files(given: dict[str, Any], *flags: str) -> dict[str, Path]:
    """The pictures asked for, refused before the work if they cannot be written."""
    from ame_sql.report.plots.kinds import FORMATS
    from ame_sql.results.base import check_picture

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


MATCHING = [*(_command(kind, name) for name, kind in METHODS.items()), run, extend, simulate]
event_study = _command(EventStudy, "event_study")
LEARNING = [
    *(_command(kind, name) for name, kind in KINDS.items() if issubclass(kind, Learning)),
    _command(StoredRule, "policy"),
]
