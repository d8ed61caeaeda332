"""A match as HTML: the summary that a notebook shows, and the report that holds it."""

import base64
from functools import cache, partial
from typing import Any

import jinja2
from markupsafe import Markup

from ame_sql.db.values import Record
from ame_sql.report.data import ReportData
from ame_sql.report.examples import examples
from ame_sql.report.finding import amount, checks, finding, hidden_bias, is_clear
from ame_sql.report.plots.kinds import KINDS, applicable, draw
from ame_sql.report.text import named, number, printable
from ame_sql.settings import METHODS


def summary_html(data: ReportData) -> str:
    """It reads no table and draws nothing."""
    return _templates().get_template("notebook.html").render(_summary(data))


def report_html(data: ReportData) -> str:
    values, kinds = _summary(data), applicable(data)
    if len(data.effects()) == 1:
        values["checks"].append(hidden_bias(data))
        if "sensitivity" in kinds and not is_clear(data.effects()[0]):
            kinds.remove("sensitivity")  # it could mark the loss of a finding that was never made
    matched = data.run.matched.treated + data.run.matched.control
    if "cate_by_size" in kinds and matched <= 2 * data.run.n_groups:
        kinds.remove("cate_by_size")  # pairs are all of one size
    plots = [(KINDS[kind], _image(data, kind)) for kind in kinds]
    values |= {
        "plots": plots,
        "examples": examples(data),
        "shares_values": not METHODS[data.run.method].reads_numbers,
        "settings": _settings(data),
    }
    return _templates().get_template("report.html").render(values)


def _summary(data: ReportData) -> Record:
    run, settings = data.run, data.run.settings
    treatment = settings["treatment"]
    if settings["treated_value"] is not None:
        treatment += f" = {settings['treated_value']}"
    title = f"The effect of {treatment} on {settings['outcome']}"
    return {
        "run": run,
        "title": title if settings["outcome"] else f"Matched groups for {treatment}",
        "method": run.title,
        "outcome": data.outcome_label,
        "finding": finding(data),
        "effects": data.effects(),
        "ruler": partial(_place, data.effects()),
        "amount": partial(amount, data),
        "checks": checks(data),
        "covariates": data.run.spec.book.names,
        "notes": run.notes,
    }


def _place(effects: list[Record], value: float) -> str:
    """Where a value lies on a line that holds zero and every interval, as a CSS percentage."""
    ends = [0, *(row[name] or 0 for row in effects for name in ("estimate", "ci_low", "ci_high"))]
    span = max(ends) - min(ends)
    return f"{12 + 76 * (value - min(ends)) / span if span else 50:.2f}%"


def _image(data: ReportData, kind: str) -> str:
    return base64.b64encode(draw(data, kind).to_bytes("svg")).decode()


def _settings(data: ReportData) -> dict[str, dict[str, str]]:
    """The options that were chosen, and those left as they come."""
    defaults = {each.name: each.default for each in METHODS[data.run.method].declared()}
    parts: dict[str, dict[str, str]] = {"chosen": {}, "default": {}}
    for name, value in data.run.settings.items():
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
    environment.filters.update(count="{:,}".format, number=number, named=named)
    return environment
