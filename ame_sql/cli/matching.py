"""The commands that match: one for each method, and one for job files."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Any

import click

from ame_sql.cli.environment import Environment
from ame_sql.cli.flags import flags_of, json_flag, keywords_of, show_sql_flag, showing_sql
from ame_sql.cli.job import Extras, Job, read_job
from ame_sql.cli.learning import perform_learning
from ame_sql.cli.output import deliver, print_json
from ame_sql.options import Options
from ame_sql.settings import METHODS, Settings

dry_run_flag = click.option(
    "--dry-run", is_flag=True, help="Check columns and privileges, print the plan, change nothing."
)


def perform(job: Job, dry_run: bool, as_json: bool, show_sql: bool) -> None:
    from ame_sql import study
    from ame_sql.cli.plan import check_out, make_plan, plan_lines

    with showing_sql(show_sql):
        if not isinstance(job.settings, Settings):
            perform_learning(job, dry_run, as_json)
        elif not dry_run:
            check_out(job)
            with study.run(job.settings) as result:
                deliver(result, job.extras, as_json)
        elif as_json:
            print_json(make_plan(job))
        else:
            click.echo("\n".join(plan_lines(make_plan(job))))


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
            perform(Job.of(kind, keywords | flags), dry_run, as_json, show_sql)


def command_of(kind: type[Options], name: str) -> click.Command:
    params = [*flags_of(kind, "source"), *flags_of(Extras)]

    @click.command(name.replace("_", "-"), help=kind.__doc__, params=params)
    @dry_run_flag
    @json_flag
    @show_sql_flag
    def command(dry_run: bool, as_json: bool, show_sql: bool, **given: Any) -> None:
        keywords = keywords_of(kind, given) | keywords_of(Extras, given)
        perform(Job.of(kind, keywords), dry_run, as_json, show_sql)

    return command


COMMANDS = [*(command_of(kind, name) for name, kind in METHODS.items()), run]
