"""The commands that read or drop a stored result."""

from typing import Any

import click

import ame_sql
from ame_sql.cli.flags import db_flag, flags_of, json_flag, keywords_of, prefix_argument
from ame_sql.cli.output import announce, deliver, print_frame
from ame_sql.errors import InputError
from ame_sql.settings.common import OutputOptions


@click.command(params=flags_of(OutputOptions))
@prefix_argument
@db_flag
@json_flag
def show(prefix: str, db: str | None, as_json: bool, **given: Any) -> None:
    """Print the summary of a stored result, and export its tables with --out."""
    outlet = OutputOptions.of(keywords_of(OutputOptions, given))
    deliver(ame_sql.load(prefix, db), outlet, as_json)


@click.command()
@prefix_argument
@db_flag
def drop(prefix: str, db: str | None) -> None:
    """Drop all the tables of a stored result."""
    ame_sql.drop(prefix, db)
    click.echo(f"Dropped {prefix}.")


@click.command()
@prefix_argument
@click.option("--by", metavar="NAME", help="A column, or 'iteration'.")
@db_flag
@json_flag
def effects(prefix: str, by: str | None, db: str | None, as_json: bool) -> None:
    """Print the effects of a stored result, overall or by subgroup."""
    print_frame("effects", ame_sql.load(prefix, db).effects(by), as_json)


@click.command()
@prefix_argument
@click.argument("id")
@click.option("--all", is_flag=True, help="Every group of the unit, not only its main group.")
@db_flag
@json_flag
def group_of(prefix: str, id: str, all: bool, db: str | None, as_json: bool) -> None:
    """Print the members of a unit's group."""
    print_frame("members", ame_sql.load(prefix, db).group_of(id, all), as_json)


@click.command()
@prefix_argument
@click.argument("id")
@db_flag
@json_flag
def cate(prefix: str, id: str, db: str | None, as_json: bool) -> None:
    """Print the CATE of a unit's main group."""
    found = ame_sql.load(prefix, db).cate(id)
    announce({"cate": found}, "The unit is not matched." if found is None else found, as_json)


@click.command()
@prefix_argument
@click.option("--n", default=10, show_default=True, help="How many groups.")
@db_flag
@json_flag
def best_groups(prefix: str, n: int, db: str | None, as_json: bool) -> None:
    """Print the groups that agree on the most covariates."""
    print_frame("groups", ame_sql.load(prefix, db).best_groups(n), as_json)


@click.command()
@prefix_argument
@db_flag
@json_flag
def propensity(prefix: str, db: str | None, as_json: bool) -> None:
    """Print the coefficients of a stored match's logistic propensity model."""
    print_frame("propensity", ame_sql.load(prefix, db).propensity(), as_json)


@click.command()
@prefix_argument
@click.option("--into", metavar="NAME", help="The [schema.]table to make.")
@click.option("--view", is_flag=True, help="Make a view of the source in place of a table.")
@click.option("--out", metavar="FILE", help="A .parquet or .csv file to write.")
@db_flag
def matched_data(
    prefix: str, into: str | None, view: bool, out: str | None, db: str | None
) -> None:
    """Store the source's matched rows, with their group and weight."""
    if not into and not out:
        raise InputError("Say where the rows go: either --into TABLE or --out FILE.")
    ame_sql.load(prefix, db).matched_data(into, view, out)
    click.echo(f"Made {into or out}.")


@click.command()
@prefix_argument
@click.option(
    "--source",
    metavar="TEXT",
    help="What to read in place of the run's source: a table, a query, or dbt's {{ ref('name') }}.",
)
@db_flag
@json_flag
def sql(prefix: str, source: str | None, db: str | None, as_json: bool) -> None:
    """Print one SELECT that repeats a match without Python, or a policy's CASE expression."""
    query = ame_sql.load(prefix, db).sql(source)
    announce({"sql": query}, query, as_json)


@click.command()
@prefix_argument
@db_flag
def dbt_sources(prefix: str, db: str | None) -> None:
    """Print a dbt sources.yml that describes and tests a stored result."""
    click.echo(ame_sql.load(prefix, db).dbt_sources())


COMMANDS = [
    show,
    drop,
    effects,
    group_of,
    cate,
    best_groups,
    propensity,
    matched_data,
    sql,
    dbt_sources,
]
