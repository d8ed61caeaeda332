"""A match as HTML: the summary that a notebook shows, and the report that holds it."""

import base64
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import jinja2
from markupsafe import Markup

from ame_sql.data.codebook import Covariate
from ame_sql.db.values import Record
from ame_sql.design.balance import imbalance_of, level_text, verdict, worst_imbalance
from ame_sql.design.design import arms_of
from ame_sql.report.data import Answer, ReportData
from ame_sql.report.plots.kinds import KINDS, applicable, draw
from ame_sql.report.summary import WHOM
from ame_sql.report.text import lift, named, number, p_text, percent, printable
from ame_sql.settings import METHODS
from ame_sql.settings.registry import REGISTRY
from ame_sql.store.record import Run


def summary_html(data: ReportData) -> str:
    """It reads no table and draws nothing."""
    return templates().get_template("notebook.html").render(_summary(data))


def report_html(data: ReportData) -> str:
    from ame_sql.report.plots import forest

    values, kinds = _summary(data), applicable(data)
    leading = _leading(data)
    if len(leading) == 1 and leading[0].is_stored:
        values["checks"].append(hidden_bias(data))
        if "sensitivity" in kinds and not is_clear(data.effects()[0]):
            kinds.remove("sensitivity")  # it could mark the loss of a finding that was never made
    else:  # they are of the match's own outcome, and would be taken for the finding's
        kinds = [kind for kind in kinds if not KINDS[kind].compares_outcomes]
    matched = data.run.matched.treated + data.run.matched.control
    if "cate_by_size" in kinds and matched <= 2 * data.run.n_groups:
        kinds.remove("cate_by_size")  # pairs are all of one size

    def forest_of(answers: Sequence[Answer], *, segmented: bool) -> str:
        return _image(forest.draw(data, answers, segmented=segmented).to_bytes("svg"))

    values |= {
        "data": data,
        "forest": KINDS["forest"],
        "forest_of": forest_of,
        "plots": [
            (KINDS[k], _image(draw(data, k).to_bytes("svg"))) for k in kinds if k != "forest"
        ],
        "strata": list(map(data.label, data.run.strata.covariates)) if data.run.strata else [],
        "whom": WHOM[data.run.estimand],
        "differences": differences,
        "examples": examples(data),
        "shares_values": not METHODS[data.run.method].reads_numbers,
        "settings": settings_shown(data.run),
    }
    return templates().get_template("report.html").render(values)


def _summary(data: ReportData) -> Record:
    run, leading = data.run, _leading(data)
    names = list(dict.fromkeys(answer.name for answer in data.answers))
    title = f"Matched groups for {data.treatment}"
    if names or run.settings["outcome"]:
        title = f"The effect of {data.treatment} on {named(names or [data.outcome_label], 3)}"
    return {
        "run": run,
        "title": data.asked.title or title,
        "method": run.title,
        "outcome": data.outcome_label,
        "finding": finding(data),
        "leading": leading,
        "ruler": partial(_ordinal, [answer.overall for answer in leading]),
        "checks": checks(data),
        "covariates": list(map(data.label, run.spec.book.names)),
        "notes": run.notes,
    }


def _leading(data: ReportData) -> list[Answer]:
    """Those of the first outcome, which the finding is about: one, or one for each class."""
    answers = data.answers
    return [a for a in answers if a.overall.get("outcome") == answers[0].overall.get("outcome")]


def _ordinal(effects: list[Record], value: float) -> str:
    """Where a value lies on a line that holds zero and every interval, as a CSS percentage."""
    ends = [0, *(row[name] or 0 for row in effects for name in ("estimate", "ci_low", "ci_high"))]
    span = max(ends) - min(ends)
    return f"{12 + 76 * (value - min(ends)) / span if span else 50:.2f}%"


def _image(svg: bytes) -> str:
    return base64.b64encode(svg).decode()


def settings_shown(run: Run) -> dict[str, dict[str, str]]:
    """The options that were chosen, and those left as they come."""
    defaults = {each.name: each.default for each in REGISTRY[run.method].options.declared()}
    parts: dict[str, dict[str, str]] = {"chosen": {}, "default": {}}
    for name, value in run.settings.items():
        is_default = value == defaults.get(name) or value == []
        parts["default" if is_default else "chosen"][name] = _spelled(value)
    return parts


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_spelled(each)}" for name, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(_spelled, value)) or "none"
    return "none" if value is None else " ".join(str(value).split())


def _lift(row: Record) -> list[str]:
    return [text.replace("-", "\N{MINUS SIGN}") for text in lift(row)]


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ame_sql.report"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count="{:,}".format, number=number, named=named, lift=_lift)
    return environment


# What a match found, whom that describes and how far to trust it, in plain words.


_MOST, _HALF = 0.9, 0.5  # of the estimand's units
_STURDY_GAMMA = 2.0


class Check(NamedTuple):
    grade: Literal["good", "fair", "poor", "note"]
    heading: str
    text: str


class Finding(NamedTuple):
    headline: str
    detail: str


def finding(data: ReportData) -> Finding:
    run, leading = data.run, _leading(data)
    if not run.n_groups:
        return Finding("No units matched, so there is no estimate.", REGISTRY[run.method].advice)
    if run.withheld:
        return Finding("The data cannot tell what the effect is.", run.withheld)
    if not leading:
        return Finding(
            f"The match made {run.n_groups:,} group(s) of similar units.",
            "It was given no outcome, so it estimates no effect.",
        )
    if leading[0].overall["outcome_class"] is not None:
        return _of_classes(leading)
    (answer,) = leading
    row, amount = answer.overall, answer.amount
    what = f"the chance of {answer.name}" if answer.is_share else answer.name
    unit, sign = " percentage points" * answer.is_share, "%" * answer.is_share
    context = (
        f"The average is {amount(row['mean_treated'], '')}{sign} with treatment, against "
        f"{amount(row['mean_control'], '')}{sign} for similar units without it."
    )
    if (raw := row.get("raw_difference")) is not None:
        context += f" Before matching, the difference was {amount(raw)}{unit}."
    if not answer.is_stored and data.described(row) < _matched(data):
        context += f" It rests on the {data.described(row):,} {WHOM[run.estimand]} with a value."
    estimate = amount(row["estimate"])
    if row["std_error"] is None:
        return Finding(
            "Too few units matched to tell an effect from chance.",
            f"The difference in {what} is {estimate}{unit}. {context}",
        )
    low, high = amount(row["ci_low"]), amount(row["ci_high"])
    span = f"The data fit a change of anything from {low} to {high}{unit} (the 95% interval)."
    cause = data.treatment if data.is_labelled(run.settings["treatment"]) else "treatment"
    if not is_clear(row):
        return Finding(
            f"The data show no clear effect of {cause} on {what}.",
            f"The best estimate is {estimate}{unit}. {span} That includes no change at all, "
            f"but does not prove there is none. {context}",
        )
    verb = "raised" if row["estimate"] > 0 else "lowered"
    size = amount(abs(row["estimate"]), "") + unit
    if percents := _lift(row):
        span += " That is a lift of {} ({} to {}).".format(*percents)
    headline = f"{cause[0].upper()}{cause[1:]} {verb} {what} by an estimated {size}."
    return Finding(headline, f"{span} {context}")


def differences(answer: Answer) -> str:
    """The test of whether an effect is the same in every segment."""
    if (p_value := answer.p_heterogeneity) is None:
        return "Too few segments are large enough to test whether the effect differs among them."
    if p_value < 0.05:
        return f"The effect differs among the segments by more than chance ({p_text(p_value)})."
    return (
        f"The segments differ no more than chance could make them ({p_text(p_value)}). "
        "That does not prove they are alike."
    )


def checks(data: ReportData) -> list[Check]:
    """Those that need only the small tables."""
    if not data.run.n_groups:
        return []
    apart = Check("poor", "The arms do not overlap", "Look for units that could be in either arm.")
    first = apart if data.run.withheld else _coverage(data)
    return [first, *_balance(data)]


def hidden_bias(data: ReportData) -> Check:
    """For a match with one estimate."""
    if not is_clear(data.effects()[0]):
        text = (
            "There is no clear finding to defend. Something unmeasured could also mask an effect."
        )
        return Check("note", "Chance alone could explain it", text)
    if data.run.spec.cluster or data.run.spec.is_weighted:
        text = "Its test needs independent units of equal weight, and these are not."
        return Check("note", "Hidden bias was not assessed", text)
    if data.is_overlapping:
        text = "These groups share units. To weigh hidden bias, match without replacement."
        return Check("note", "Hidden bias was not assessed", text)
    found = data.sensitivity
    if found.critical_gamma is None:
        return Check("fair", "A second test does not confirm it", str(found))
    if found.critical_gamma < _STURDY_GAMMA:
        return Check("fair", "A modest hidden bias could undo it", str(found))
    return Check("good", "It would withstand a sizeable hidden bias", str(found))


def _of_classes(answers: Sequence[Answer]) -> Finding:
    most = max(answers, key=lambda each: abs(each.overall["estimate"]))
    name, row = most.name, most.overall
    largest = (
        f"The largest change is in the share of {row['outcome_class']}: "
        f"{most.amount(row['estimate'])} percentage points."
    )
    p_values = [p for each in answers if (p := each.overall["p_value"]) is not None]
    if any(p * len(p_values) < 0.05 for p in p_values):  # each class is a chance to err
        return Finding(f"Treatment shifted the mix of {name}.", largest)
    caution = "Among several classes, one interval can leave out zero by chance alone."
    return Finding(f"The data show no clear effect of treatment on {name}.", f"{largest} {caution}")


def is_clear(row: Record) -> bool:
    return row["std_error"] is not None and not row["ci_low"] <= 0 <= row["ci_high"]


def _matched(data: ReportData) -> int:
    return sum(data.run.matched[arm] for arm in arms_of(data.run.estimand))


def _coverage(data: ReportData) -> Check:
    run, estimand = data.run, data.run.estimand
    matched, eligible = _matched(data), sum(run.eligible[arm] for arm in arms_of(estimand))
    share, whom = matched / eligible, WHOM[estimand]
    text = f"These are the {matched:,} of {eligible:,} {whom} that found a match."
    if share < 1:
        text += f" The effect on the other {eligible - matched:,} may be different."
    if run.holdout.treated:
        text += " The holdout, a random part set aside to rank the covariates, is not counted."
    grade: Literal["good", "fair", "poor"] = (
        "good" if share >= _MOST else "fair" if share >= _HALF else "poor"
    )
    return Check(grade, f"It describes {percent(share)} of the {whom}", text)


def _balance(data: ReportData) -> Iterator[Check]:
    balance = [*data.summaries["balance"], *data.run.hidden_imbalance]
    if (worst := worst_imbalance(balance)) is None:
        return
    if (gap := imbalance_of(worst) or 0) < 0.0005:
        text = f"Treated and controls have {'all but ' * (gap > 0)}the same mix of every covariate."
        yield Check("good", "Like is compared with like", text)
        return
    where = data.term(worst["covariate"]) + (
        "" if "smd_after" in worst else ", over all its levels"
    )
    text = (
        f"The widest gap left is in {where}: {gap:.3f} standard deviations. "
        "Below 0.1 is usually taken as adequate, and above 0.2 as serious."
    )
    if worst["verdict"] != verdict(gap):
        text += " Among so many levels, chance explains part of it."
    yield {
        "adequate": Check("good", "Like is compared with like", text),
        "tolerable": Check("fair", "The compared units differ a little", text),
        "serious": Check("poor", "The compared units still differ: take care", text),
    }[worst["verdict"]]


# A few matched groups, spelled out for the report.


_GROUPS, _COVARIATES = 3, 8
_EPOCH = datetime.fromtimestamp(0, UTC)


class Example(NamedTuple):
    group: Record
    means: tuple[float | None, float | None]  # treated, control
    rows: list[tuple[str, ...]]  # a covariate, then its shared value or that of each arm
    more: int  # covariates not shown


def examples(data: ReportData) -> list[Example]:
    groups = data.query("result/best_groups", groups=data.tables["groups"], most=_GROUPS)
    if not groups:
        return []
    ids = [group["group_id"] for group in groups]
    found = data.query("report/examples", groups=ids, run=data.run)
    firsts = {(row["group_id"], bool(row["treated"])): row for row in found}
    return [
        _example(data, group, *(firsts[group["group_id"], arm] for arm in (True, False)))
        for group in groups
    ]


def _example(data: ReportData, group: Record, treated: Record, control: Record) -> Example:
    rows: list[tuple[str, ...]]
    if METHODS[data.run.method].reads_numbers:
        rows = [(c.name, _value(c, treated), _value(c, control)) for c in data.run.spec.book]
    else:
        rows = [
            (name, level_text(value)) for name, value in json.loads(group["covariates"]).items()
        ]
        if data.run.strata:  # it is the last value, and must not be cut
            rows.insert(0, rows.pop())
    means = treated["mean"], control["mean"]
    return Example(group, means, rows[:_COVARIATES], len(rows[_COVARIATES:]))


def _value(covariate: Covariate, unit: Record) -> str:
    if not covariate.bins or (raw := unit[f"r{covariate.ordinal}"]) is None:
        return level_text(covariate.label(int(covariate.codes_in(unit[f"k{covariate.word}"]))))
    value = raw + covariate.bins.origin
    if covariate.bins.is_time:
        return str((_EPOCH + timedelta(seconds=round(value))).date())
    return number(0 if abs(value) < 1e-12 * abs(raw) else value)
