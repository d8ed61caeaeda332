"""A match as HTML: the summary that a notebook shows, and the report that holds it."""

import base64
import json
from functools import cache, partial
from typing import Any

import jinja2
from markupsafe import Markup

from ame_sql.db.values import Record
from ame_sql.report.examples import examples
from ame_sql.report.finding import amount, checks, finding, hidden_bias, is_clear
from ame_sql.report.plots.kinds import KINDS, applicable, draw
from ame_sql.report.subject import Subject
from ame_sql.report.summary import TITLES
from ame_sql.report.text import number, printable
from ame_sql.settings import METHODS


def summary_html(subject: Subject) -> str:
    """It reads no table and draws nothing."""
    return _templates().get_template("notebook.html").render(_summary(subject))


def report_html(subject: Subject) -> str:
    values, kinds = _summary(subject), applicable(subject)
    if len(subject.effects()) == 1:
        values["checks"].append(hidden_bias(subject))
        if "sensitivity" in kinds and not is_clear(subject.effects()[0]):
            kinds.remove("sensitivity")  # it could mark the loss of a finding that was never made
    matched = subject.run["n_treated_matched"] + subject.run["n_control_matched"]
    if "cate_by_size" in kinds and matched <= 2 * subject.run["n_groups"]:
        kinds.remove("cate_by_size")  # pairs are all of one size
    plots = [(KINDS[kind], _image(subject, kind)) for kind in kinds]
    values |= {
        "plots": plots,
        "examples": examples(subject),
        "shares_values": not METHODS[subject.run["method"]].reads_numbers,
        "settings": _settings(subject),
    }
    return _templates().get_template("report.html").render(values)


def _summary(subject: Subject) -> Record:
    run, settings = subject.run, subject.settings
    treatment = settings["treatment"]
    if settings["treated_value"] is not None:
        treatment += f" = {settings['treated_value']}"
    title = f"The effect of {treatment} on {settings['outcome']}"
    return {
        "run": run,
        "title": title if settings["outcome"] else f"Matched groups for {treatment}",
        "method": TITLES[run["method"]],
        "outcome": subject.outcome_label,
        "finding": finding(subject),
        "effects": subject.effects(),
        "ruler": partial(_place, subject.effects()),
        "amount": partial(amount, subject),
        "checks": checks(subject),
        "covariates": subject.design.book.names,
        "notes": json.loads(run["notes"]),
    }


def _place(effects: list[Record], value: float) -> str:
    """Where a value lies on a line that holds zero and every interval, as a CSS percentage."""
    ends = [0, *(row[name] or 0 for row in effects for name in ("estimate", "ci_low", "ci_high"))]
    span = max(ends) - min(ends)
    return f"{12 + 76 * (value - min(ends)) / span if span else 50:.2f}%"


def _image(subject: Subject, kind: str) -> str:
    return base64.b64encode(draw(subject, kind).to_bytes("svg")).decode()


def _settings(subject: Subject) -> dict[str, dict[str, str]]:
    """The options that were chosen, and those left as they come."""
    defaults = {each.name: each.default for each in METHODS[subject.run["method"]].declared()}
    parts: dict[str, dict[str, str]] = {"chosen": {}, "default": {}}
    for name, value in subject.settings.items():
        is_default = value == defaults.get(name) or value == []
        parts["default" if is_default else "chosen"][name] = _spelled(value)
    return parts


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_spelled(each)}" for name, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(_spelled, value)) or "none"
    return "none" if value is None else " ".join(str(value).split())


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ame_sql.report"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count="{:,}".format, number=number)
    return environment
