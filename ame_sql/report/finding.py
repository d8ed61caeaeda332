"""What a match found, whom that describes and how far to trust it, in plain words."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ame_sql.db.values import Record
from ame_sql.design.balance import imbalance_of, verdict, worst_imbalance
from ame_sql.design.design import arms_of
from ame_sql.report.data import ReportData
from ame_sql.report.summary import WHOM
from ame_sql.report.text import decimals, percent
from ame_sql.settings.registry import REGISTRY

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
    run, outcome = data.run, data.run.outcome
    if not run.n_groups:
        return Finding("No units matched, so there is no estimate.", REGISTRY[run.method].advice)
    if run.withheld:
        return Finding("The data cannot tell what the effect is.", run.withheld)
    if not outcome:
        return Finding(
            f"The match made {run.n_groups:,} group(s) of similar units.",
            "It was given no outcome, so it estimates no effect.",
        )
    if outcome.classes:
        return _of_classes(data)
    (row,) = data.effects()
    what = f"the chance of {data.outcome_label}" if outcome.type == "binary" else outcome.name
    unit = " percentage points" * (outcome.type == "binary")
    sign = "%" * (outcome.type == "binary")
    means = (
        f"The average is {amount(data, row, row['mean_treated'])}{sign} with treatment, against "
        f"{amount(data, row, row['mean_control'])}{sign} for similar units without it."
    )
    estimate = amount(data, row, row["estimate"], "+")
    if row["std_error"] is None:
        return Finding(
            "Too few units matched to tell an effect from chance.",
            f"The difference in {what} is {estimate}{unit}. {means}",
        )
    low, high = (amount(data, row, row[end], "+") for end in ("ci_low", "ci_high"))
    span = f"The data fit a change of anything from {low} to {high}{unit} (the 95% interval)."
    if not is_clear(row):
        return Finding(
            f"The data show no clear effect of treatment on {what}.",
            f"The best estimate is {estimate}{unit}. {span} That includes no change at all, "
            f"but does not prove there is none. {means}",
        )
    verb = "raised" if row["estimate"] > 0 else "lowered"
    size = amount(data, row, abs(row["estimate"]))
    return Finding(f"Treatment {verb} {what} by an estimated {size}{unit}.", f"{span} {means}")


def amount(data: ReportData, effect: Record, value: float, sign: str = "") -> str:
    """A value at the precision of an effect; a share in percentage points."""
    assert data.run.outcome
    digits = decimals(effect)
    if data.run.outcome.type != "continuous":
        value, digits = 100 * value, max(0, digits - 2)
    return f"{value:{sign}z,.{digits}f}".replace("-", "\N{MINUS SIGN}")


def checks(data: ReportData) -> list[Check]:
    """Those that need only the small tables."""
    if not data.run.n_groups:
        return []
    apart = Check("poor", "The arms do not overlap", "Look for units that could be in either arm.")
    first = apart if data.run.withheld else _coverage(data)
    return [first, *_balance([*data.summaries["balance"], *data.run.hidden_imbalance])]


def hidden_bias(data: ReportData) -> Check:
    """For a match with one estimate."""
    if not is_clear(data.effects()[0]):
        text = (
            "There is no clear finding to defend. Something unmeasured could also mask an effect."
        )
        return Check("note", "Chance alone could explain it", text)
    if data.is_overlapping:
        text = "These groups share units. To weigh hidden bias, match without replacement."
        return Check("note", "Hidden bias was not assessed", text)
    found = data.sensitivity
    if found.critical_gamma is None:
        return Check("fair", "A second test does not confirm it", str(found))
    if found.critical_gamma < _STURDY_GAMMA:
        return Check("fair", "A modest hidden bias could undo it", str(found))
    return Check("good", "It would withstand a sizeable hidden bias", str(found))


def _of_classes(data: ReportData) -> Finding:
    row = max(data.effects(), key=lambda each: abs(each["estimate"]))
    name = data.run.settings["outcome"]
    largest = (
        f"The largest change is in the share of {row['outcome_class']}: "
        f"{amount(data, row, row['estimate'], '+')} percentage points."
    )
    p_values = [each["p_value"] for each in data.effects() if each["p_value"] is not None]
    if any(p * len(p_values) < 0.05 for p in p_values):  # each class is a chance to err
        return Finding(f"Treatment shifted the mix of {name}.", largest)
    caution = "Among several classes, one interval can leave out zero by chance alone."
    return Finding(f"The data show no clear effect of treatment on {name}.", f"{largest} {caution}")


def is_clear(row: Record) -> bool:
    return row["std_error"] is not None and not row["ci_low"] <= 0 <= row["ci_high"]


def _coverage(data: ReportData) -> Check:
    run, estimand = data.run, data.run.estimand
    arms = arms_of(estimand)
    matched = sum(run.matched[arm] for arm in arms)
    eligible = sum(run.eligible[arm] for arm in arms)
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


def _balance(balance: Sequence[Record]) -> Iterator[Check]:
    if (worst := worst_imbalance(balance)) is None:
        return
    if (gap := imbalance_of(worst) or 0) < 0.0005:
        text = f"Treated and controls have {'all but ' * (gap > 0)}the same mix of every covariate."
        yield Check("good", "Like is compared with like", text)
        return
    where = worst["covariate"] + ("" if "smd_after" in worst else ", over all its levels")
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
