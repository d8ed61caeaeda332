"""The commands that run a job: one for each method or learner, and one for job files."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Any

import click

from ame_sql.cli.environment import Environment
from ame_sql.cli.flags import flags_of, json_flag, keywords_of, show_sql_flag, showing_sql
from ame_sql.cli.job import Extras, Job, read_job
from ame_sql.settings import METHODS, Settings
from ame_sql.settings.options import Options
from ame_sql.settings.policy import LEARNERS, StoredRule

dry_run_flag = click.option(
    "--dry-run", is_flag=True, help="Check columns and privileges, print the plan, change nothing."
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
    environment = Environment()
    with environment.hiding_secrets():
        kind, keywords = read_job(job, environment)
        if "db" not in keywords and isinstance(default := locate(None), Path):
            os.environ["AME_SQL_DB"] = str(default)
        with chdir(job.absolute().parent):
            _perform(Job.of(kind, keywords | flags), dry_run, as_json, show_sql)


def _command(kind: type[Options], name: str) -> click.Command:
    extras = [f for f in flags_of(Extras) if f.name != "report" or issubclass(kind, Settings)]
    params = [*flags_of(kind, "source"), *extras]

    @click.command(name.replace("_", "-"), help=kind.__doc__, params=params)
    @dry_run_flag
    @json_flag
    @show_sql_flag
    def command(dry_run: bool, as_json: bool, show_sql: bool, **given: Any) -> None:
        keywords = keywords_of(kind, given) | keywords_of(Extras, given)
        _perform(Job.of(kind, keywords), dry_run, as_json, show_sql)

    return command


_KINDS: dict[str, type[Options]] = {**METHODS, **LEARNERS, "policy": StoredRule}
COMMANDS = [*(_command(kind, name) for name, kind in _KINDS.items()), run]
