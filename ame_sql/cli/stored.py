"""The commands that take the PREFIX of a stored result. Most call its method of the same name."""

from annotationlib import Format
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import click
from click import Argument, Option

import ame_sql
from ame_sql.cli.flags import DB_FLAG, flags_of, json_flag, keywords_of
from ame_sql.cli.output import (
    announce,
    deliver,
    presented,
    print_code,
    print_finding,
    print_frame,
    print_model,
    print_path,
)
from ame_sql.errors import InputError
from ame_sql.report.plots.kinds import KINDS
from ame_sql.settings.common import OutputOptions
from ame_sql.settings.inference import ANALYSES
from ame_sql.settings.policy import COLUMNS
from ame_sql.settings.report import Presentation

Printer = Callable[[Any, bool], None]  # of what a method returned, as JSON or not

_OUT = Option(["--out"], metavar="FILE", help="A .parquet or .csv file to write.")
_SOURCE = Argument(["source"])
_TRUTH = Option(
    ["--truth"],
    required=True,
    metavar="NAME,...",
    callback=lambda context, flag, text: COLUMNS.parse(text),
    help="The column of true effects, or a column for each action's true reward.",
)


def _command(
    *params: click.Parameter, name: str | None = None, **about: Any
) -> Callable[[Callable[..., None]], click.Command]:
    return click.command(name, params=[Argument(["prefix"]), *params, DB_FLAG], **about)


def _method(
    name: str,
    help: str | None,
    *params: click.Parameter,
    output: Printer | None = None,
    load: Callable[[str, str | None], Any] | None = None,
    keywords: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> click.Command:
    """A command that calls the method `name`, and by default prints a table."""

    @_command(*params, name=name.replace("_", "-"), help=help)
    @json_flag
    def command(prefix: str, db: str | None, as_json: bool, **given: Any) -> None:
        asked = keywords(given)
        method = getattr((load or ame_sql.load)(prefix, db), name)
        taken = signature(method, annotation_format=Format.STRING).parameters
        if unknown := asked.keys() - taken.keys():
            flag = min(unknown).replace("_", "-")
            raise InputError(f"--{flag} does not apply to what {prefix!r} holds. Leave it out.")
        (output or partial(print_frame, name))(method(**asked), as_json)

    return command


def _analysis(name: str, output: Printer | None = None) -> click.Command:
    options = ANALYSES[name]

    def checked(given: dict[str, Any]) -> dict[str, Any]:
        options.of(keywords := keywords_of(options, given))
        return keywords

    return _method(name, options.__doc__, *flags_of(options), output=output, keywords=checked)


def _is_policy(result: object) -> bool:
    return hasattr(result, "predict")


def _load_policy(prefix: str, db: str | None) -> Any:
    if not _is_policy(result := ame_sql.load(prefix, db)):
        raise InputError(f"{prefix!r} is not a policy. Learn one from it with ame-sql policy.")
    return result


def _print_cate(cate: object, as_json: bool) -> None:
    announce({"cate": cate}, "The unit is not matched." if cate is None else cate, as_json)


def _print_confusion(counts: Any, as_json: bool) -> None:
    print_frame("confusion", counts.stack().reset_index(name="n_units"), as_json)


@_command(*flags_of(OutputOptions))
@json_flag
def show(prefix: str, db: str | None, as_json: bool, **given: Any) -> None:
    """Print the summary of a stored result, and export its tables with --out."""
    output = OutputOptions.of(keywords_of(OutputOptions, given))
    deliver(ame_sql.load(prefix, db), output, as_json)


@_command()
def drop(prefix: str, db: str | None) -> None:
    """Drop all the tables of a stored result."""
    ame_sql.drop(prefix, db)
    click.echo(f"Dropped {prefix}.")


@_command(
    Option(["--into"], metavar="NAME", help="The [schema.]table to make."),
    Option(["--view"], is_flag=True, help="Make a view of the source in place of a table."),
    _OUT,
)
def matched_data(prefix: str, db: str | None, into: str, view: bool, out: str) -> None:
    """Store the source's matched rows, with their group and weight."""
    if not into and not out:
        raise InputError("Say where the rows go: either --into TABLE or --out FILE.")
    ame_sql.load(prefix, db).matched_data(into, view, out)
    click.echo(f"Made {into or out}.")


@_command(
    Option(
        ["--out"],
        metavar="FILE",
        default="report.html",
        show_default=True,
        help="The .html file to write.",
    ),
    *flags_of(Presentation),
)
@json_flag
def report(prefix: str, db: str | None, out: str, as_json: bool, **given: Any) -> None:
    """Write the HTML report of a stored result."""
    result = ame_sql.load(prefix, db)
    path = result.report(out, **presented(result, keywords_of(Presentation, given)))
    print_path("report", path, as_json)


@_command(
    Argument(["kind"]),
    Option(["--out"], metavar="FILE", help="A .png, .svg or .pdf file.  [default: KIND.png]"),
    *flags_of(Presentation),
    epilog=f"KIND is one of {', '.join(KINDS)}. "
    "An event study has event_study, curves and balance.",
)
@json_flag
def plot(
    prefix: str, db: str | None, kind: Any, out: str | None, as_json: bool, **given: Any
) -> None:
    """Draw one plot of a stored result."""
    from ame_sql.results.base import check_picture

    path = check_picture(f"{kind}.png" if out is None else out)
    if _is_policy(result := ame_sql.load(prefix, db)):
        raise InputError(f"{prefix!r} is a policy. Draw its tree with ame-sql draw.")
    result.plot(kind, path, **presented(result, keywords_of(Presentation, given)))
    print_path("plot", path, as_json)


@_command(
    _SOURCE, Option(["--id"], metavar="NAME", help="The column that identifies the rows."), _OUT
)
@json_flag
def predict(prefix: str, db: str | None, source: str, id: str, out: str, as_json: bool) -> None:
    """Print the action that a stored policy gives each row of a table, query or file."""
    actions = _load_policy(prefix, db).predict(source, id=id, out=out)
    if out:
        announce({"files": [out]}, f"Made {out}.", as_json)
    else:
        frame = actions.reset_index() if actions.index.name else actions.to_frame()
        print_frame("actions", frame, as_json)


@_command(Argument(["path"]))
def draw(prefix: str, db: str | None, path: str) -> None:
    """Draw a stored policy's tree to a .png, .svg or .pdf file."""
    _load_policy(prefix, db).plot(path)
    click.echo(f"Made {path}.")


READING = [
    show,
    _analysis("effects"),
    _method("cate", "Print the CATE of a unit's main group.", Argument(["id"]), output=_print_cate),
    _method(
        "group_of",
        "Print the members of a unit's group.",
        Argument(["id"]),
        Option(["--all"], is_flag=True, help="Every group of the unit, not only its main group."),
        output=partial(print_frame, "members"),
    ),
    _method(
        "best_groups",
        "Print the groups that agree on the most covariates.",
        Option(["--n"], default=10, show_default=True, help="How many groups."),
        output=partial(print_frame, "groups"),
    ),
    _method("propensity", "Print the coefficients of a stored match's logistic propensity model."),
    drop,
]
CHECKING = [_analysis(name) for name in ("balance", "balance_tests", "sample_sizes", "unmatched")]
_BY = Option(["--by"], metavar="NAME", help="One of the study's segment columns.")
OVER_TIME = [
    _method("by_period", "Print a stored event study's effects by period since adoption.", _BY),
    _method("by_cohort", "Print a stored event study's effects by cohort and period.", _BY),
]
INFERENCE = [
    _analysis("test", print_finding),
    _analysis("sensitivity", print_finding),
    _analysis("regress", print_model),
    _analysis("survival", print_finding),
]
SHARING = [
    report,
    plot,
    matched_data,
    _method(
        "sql",
        "Print one SELECT that repeats a match without Python, or a policy's CASE expression.",
        Option(
            ["--source"],
            metavar="TEXT",
            help="What to read in place of the run's source: a table, a query, or dbt's "
            "{{ ref('name') }}.",
        ),
        output=partial(print_code, "sql"),
    ),
    _method(
        "dbt_sources",
        "Print a dbt sources.yml that describes and tests a stored result.",
        output=partial(print_code, "dbt_sources"),
    ),
]
POLICY = [
    _method("value", "Print a stored policy's cross-fitted value.", load=_load_policy),
    predict,
    _method(
        "regret",
        "Print a stored policy's regret and accuracy, on rows whose truth is known.",
        _SOURCE,
        _TRUTH,
        load=_load_policy,
    ),
    _method(
        "confusion",
        "Print how many rows have each truly best action and each action of a stored policy.",
        _SOURCE,
        _TRUTH,
        load=_load_policy,
        output=_print_confusion,
    ),
    draw,
]
