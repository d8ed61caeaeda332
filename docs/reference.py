"""Prints reference.md, the reference, from the package's declarations and docstrings."""

import inspect
from annotationlib import Format
from collections import defaultdict
from dataclasses import fields

import click

import ame_sql
from ame_sql.cli.main import SECTIONS, commands
from ame_sql.inference.sensitivity import Sensitivity
from ame_sql.inference.significance import Significance
from ame_sql.inference.survival import Survival
from ame_sql.results.learned import Policy, Scores
from ame_sql.results.panel import Study
from ame_sql.results.repeats import Comparison, Shuffles
from ame_sql.settings import METHODS, Settings, Simulation
from ame_sql.settings.inference import ANALYSES
from ame_sql.settings.options import FLAG
from ame_sql.settings.policy import Rule
from ame_sql.settings.registry import options_of
from ame_sql.settings.report import Plotting, Report
from ame_sql.settings.robustness import Grid, Shuffle

INTRODUCTION = """# API and CLI reference

[Functions](#functions) · [Options](#options) · [Results](#results) · [Commands](#commands) ·
[Errors and exit status](#errors-and-exit-status)

`make docs` writes this page from the package's declarations and docstrings."""

OPTIONS = """Each option is a Python keyword, a flag (`pe_scale` is `--pe-scale`) and a
[job-file](jobs.md) key. It is described once, and later functions name the ones that they share.

On the command line, a list is comma-separated (double quotes protect a comma), and `none` is None.
A mapping is `--weights a=2,b=1`, `--bins age=20,35,income=5` or JSON. One cut point needs a
trailing comma (`--bins age=40,`), since a lone whole number asks for that many quantiles."""

COMMANDS = """`ame-sql COMMAND --help` lists a command's flags. PREFIX is the `into` of a stored
result. Standard output holds only the result; progress and errors go to standard error."""

ERRORS = """The command's status is 0 when it is done. Otherwise it is that of the error, with 1 for
an interruption and 2 for bad usage."""

DECLARATIONS = {
    **METHODS,
    "shuffle": Shuffle,
    "compare": Grid,
    **{
        name: kind
        for name, kind in options_of("event_study", "scores", "policy").items()
        if kind is not Rule
    },
    "simulate": Simulation,
    "policy": Rule,
    **ANALYSES,
    "report": Report,
    "plot": Plotting,
}
RESULTS = (ame_sql.Result, Study, Scores, Policy, Comparison, Shuffles)
FINDINGS = {"test": Significance, "sensitivity": Sensitivity, "survival": Survival}
PUBLIC = {name: getattr(ame_sql, name) for name in ame_sql.__all__}


def section(title, *paragraphs):
    print("", title, *(f"\n{text}" for text in paragraphs if text), sep="\n")


def table(header, rows):
    if rows := list(rows):
        print()
        for row in (header, ["---"] * len(header), *rows):
            print("|", " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row), "|")


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def some_of(whole, names):
    """The shorter way to name a part: by what it has, or by what it lacks."""
    lacking = [name for name in whole if name not in names]
    if len(lacking) >= len(names):
        return listed(names)
    return f"all but {listed(lacking)}" if lacking else "all"


def call(name, function):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function, annotation_format=Format.STRING).parameters.values()
        if each.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def prose(member):
    return inspect.getdoc(member) or ""


def functions():
    def row(name, function):
        if name not in DECLARATIONS:
            return call(name, function), prose(function)
        first = next(iter(inspect.signature(function, annotation_format=Format.STRING).parameters))
        return f"[`{name}({first}, ...)`](#{name})", inspect.getdoc(function).split("\n\n")[0]

    section("## Functions")
    table(("`ame_sql.`", "Does"), (row(n, f) for n, f in PUBLIC.items() if inspect.isfunction(f)))


def option_row(option):
    default = "required" if option.required else f"`{option.default!r}`"
    takes = "" if option.kind is FLAG else option.kind.expected
    return f"`{option.name}`", default, option.help, takes


def options():
    """An option is described in the first table that has it, and only named after that."""
    section("## Options", OPTIONS)
    described = {}
    for name, declaration in {"common": Settings, **DECLARATIONS}.items():
        own, borrowed = {option_row(o): o.name for o in declaration.declared()}, []
        taken = set(own.values())
        for other, rows in described.items():
            if names := [own.pop(row) for row in rows if row in own]:
                # An option that is described anew is neither shared nor lacking.
                whole = [each for each in rows.values() if each in names or each not in taken]
                borrowed.append(f"- Of the [{other}](#{other}) options: {some_of(whole, names)}.")
        described[name] = own
        title = "Common" if declaration is Settings else f"`{name}`"
        is_method = declaration is not Settings and name not in PUBLIC
        section(f"### {title}", "A method of a result." * is_method, "\n".join(borrowed))
        table(("Option", "Default", "Meaning", "Takes"), own)


def members(kind):
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        if name.startswith("_"):
            continue
        if isinstance(member, property):
            yield f"`{name}`", prose(member)
        elif inspect.isfunction(member):
            usage = call(name, member)
            if name in DECLARATIONS:  # its options have a table of their own
                yield f"[{usage}](#{name})", prose(member).split("\n\n")[0]
            else:
                yield usage, prose(member)


def results():
    section("## Results", "`print` gives a summary of any of them.")
    for kind in RESULTS:
        section(f"### `{kind.__name__}`", inspect.getdoc(kind))
        table(("Member", "Gives"), members(kind))
    section("### Findings", "[Tests and models](inference.md) says what they mean.")
    table(
        ("From", "Attributes"),
        ((f"`{name}`", listed(f.name for f in fields(kind))) for name, kind in FINDINGS.items()),
    )


def command_line():
    rows, users = {}, defaultdict(list)
    for name, command in sorted(commands.commands.items()):
        declaration = DECLARATIONS.get(python_name := name.replace("-", "_"))
        declared = {option.name for option in declaration.declared()} if declaration else set()
        arguments = [p.name.upper() for p in command.params if isinstance(p, click.Argument)]
        usage = f"`{' '.join([name, *arguments])}`"
        does = f"{command.help} {command.epilog or ''}"
        rows[name] = f"[{usage}](#{python_name})" if declared else usage, does
        for flag in command.params:
            if isinstance(flag, click.Option) and flag.name not in declared:
                spelling = " ".join(filter(None, [flag.opts[0], flag.metavar]))
                users[spelling, flag.help].append(name)
    section("## Commands", COMMANDS)
    for title, group in SECTIONS.items():
        table((title, "Does"), (rows[command.name] for command in group))
    section("### Flags", "A linked command has a flag for each of its options. These are the rest.")
    table(
        ("Flag", "Meaning", "Commands"),
        (
            (f"`{flag}`", meaning, some_of(sorted(commands.commands), names))
            for (flag, meaning), names in users.items()
        ),
    )


def errors():
    kinds = [k for k in PUBLIC.values() if inspect.isclass(k) and issubclass(k, ame_sql.AmeError)]
    section("## Errors and exit status", ERRORS)
    table(
        ("`ame_sql.`", "Status", "Meaning"),
        (
            (f"`{kind.__name__}`", str(kind.exit_status), prose(kind))
            for kind in sorted(kinds, key=lambda kind: kind.exit_status)
        ),
    )


if __name__ == "__main__":
    print(INTRODUCTION)
    functions()
    options()
    results()
    command_line()
    errors()
