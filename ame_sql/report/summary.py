"""The text summaries of a match, and of repeated matches."""

from collections.abc import Iterator, Sequence

import numpy as np

from ame_sql.data.units import Arms
from ame_sql.db.values import Record
from ame_sql.design.balance import imbalance_of, worst_imbalance
from ame_sql.design.design import Round
from ame_sql.report.text import (
    decimals,
    lift,
    named,
    p_text,
    percent,
    printable,
    sectioned,
    source_of,
    text_table,
)
from ame_sql.runner.shuffling import Runs
from ame_sql.settings.registry import REGISTRY
from ame_sql.store.format import read_rounds
from ame_sql.store.record import MatchRun
from ame_sql.store.tables import Finished

_MOST_ROUNDS = 16
WHOM = {"ATT": "treated units", "ATC": "controls", "ATE": "units"}


def summarize(finished: Finished[MatchRun]) -> str:
    run, tables, prefix = finished.run, finished.summaries, finished.prefix
    settings, names = run.settings, run.spec.book.names
    question = f"the effect of {settings['treatment']} on {', '.join(run.outcome_names)}"
    if settings["outcome"] is None:
        question = f"groups for {settings['treatment']}"
    has_rounds = run.method in ("flame", "dame")
    sections = {
        "Effect": list(_effect(tables["effects"], run)),
        "Units": _units(run),
        "Covariates": [f"{named(names)} (assumed pre-treatment)"],
        "Strata": _strata(run),
        "Rounds": _rounds(read_rounds(tables["iterations"]), run.method, len(names))
        if has_rounds
        else [],
        "Stopped": [run.stop.detail] * has_rounds,
        "Design": [run.stop.detail] * (run.stop.reason == "complete"),
        "Balance": _balance([*tables["balance"], *run.hidden_imbalance]),
        "Notes": run.notes,
        "Stored": [f"{prefix}_*"] if prefix else [],
    }
    return sectioned(f"{run.title} on {source_of(run)}: {question}", sections)


def _effect(effects: Sequence[Record], run: MatchRun) -> Iterator[str]:
    if not run.n_groups:
        yield f"No units matched, so there is no estimate. {REGISTRY[run.method].advice}"
        return
    if run.withheld:
        yield run.withheld
        return
    estimand, outcome_type = run.estimand, run.outcome and run.outcome.type
    rows = [row for row in effects if row["estimand"] == estimand]
    for row in rows:
        if row["outcome"] in run.columns.further:
            yield f"{estimand} on {row['outcome']}: {_estimate(row)}"
            yield from _lift(row)
            continue
        name = estimand if outcome_type == "continuous" else f"{estimand} risk difference"
        name += f" on {row['outcome']}" if run.columns.further else ""
        name += f" of {row['outcome_class']}" if row["outcome_class"] is not None else ""
        yield f"{name}: {_estimate(row)}"
        yield from _lift(row)
        if outcome_type == "binary" and row["risk_ratio"] is not None:
            low, high = row["risk_ratio_low"], row["risk_ratio_high"]
            yield f"Risk ratio: {row['risk_ratio']:.3f} (95% interval {low:.3f} to {high:.3f})"
    for row in rows[:1]:
        size = (estimand != "ATC") * row["n_treated"] + (estimand != "ATT") * row["n_control"]
        outside = " outside the holdout" if run.holdout.treated else ""
        yield (
            f"It describes the {size:,} matched {WHOM[estimand]}: "
            f"{percent(row['matched_share'])} of the {WHOM[estimand]}{outside}."
        )


def _lift(row: Record) -> Iterator[str]:
    if row["outcome_class"] is None and (percents := lift(row)):
        yield "Lift: {} (95% interval {} to {})".format(*percents)


def _estimate(row: Record) -> str:
    digits = decimals(row)

    def show(name: str) -> str:
        return f"{row[name]:z,.{digits}f}"

    text = f"{show('estimate')} (too few units for an interval)"
    if row["std_error"] is not None:
        p = p_text(row["p_value"])
        text = f"{show('estimate')} (95% interval {show('ci_low')} to {show('ci_high')}, {p})"
    return text + (
        f"; unadjusted {show('unadjusted')}" if row["unadjusted"] != row["estimate"] else ""
    )


def _units(run: MatchRun) -> list[str]:
    matched, holdout, usable = (arms[::-1] for arms in (run.matched, run.holdout, run.usable))
    trimmed = run.details.get("trimmed", [0, 0])[::-1]
    unmatched = [n - sum(rest) for n, *rest in zip(usable, matched, holdout, trimmed, strict=True)]
    rows = [
        ("matched", *matched),
        ("unmatched", *unmatched),
        *[("trimmed", *trimmed)] * any(trimmed),
        *[("holdout", *holdout)] * any(holdout),
    ]
    missing = f", {run.n_missing:,} left out as missing" if run.n_missing else ""
    total = f"{run.n_rows:,} rows{missing}; {run.n_groups:,} group(s)"
    return [total, *text_table(("", "treated", "control"), rows)]


def _strata(run: MatchRun) -> list[str]:
    if not (strata := run.strata):
        return []
    return [
        f"Every group lies within one of {len(strata.cuts) + 1} strata of a propensity score on "
        f"{named(strata.covariates)}. stratify=False turns this off."
    ]


def _rounds(rounds: Sequence[Round], method: str, covariates: int) -> list[str]:
    rows, before, order = [], set[str](), []
    for iteration, played in enumerate(rounds, 1):
        dropped, matched = sorted(played.dropped), played.matched or Arms(0, 0)
        new = [name for name in dropped if name not in before]
        order += new
        before.update(new)
        on = f"{covariates - len(dropped)}, " if dropped else f"all {covariates}"
        if dropped:
            on += f"dropping {named(new)}" if method == "flame" else f"without {named(dropped, 6)}"
        rows.append((iteration, matched.treated, matched.control, f"{played.pe:.5g}", on))
    header = ("round", "treated", "control", "PE", "matched on")
    if len(rows) <= _MOST_ROUNDS:
        return text_table(header, rows)
    busiest = sorted(sorted(rows, key=lambda row: -row[1] - row[2])[: _MOST_ROUNDS // 2])
    return [
        f"{len(rows):,} rounds; these matched the most:",
        *text_table(header, busiest),
        f"Order of {'dropping' if method == 'flame' else 'first leaving out'}: {named(order)}",
    ]


def _balance(balance: Sequence[Record]) -> list[str]:
    if (worst := worst_imbalance(balance)) is None:
        return []
    what = worst["covariate"] + (f" = {worst['level']}" if worst["level"] is not None else "")
    smd, before = imbalance_of(worst), worst.get("smd_before")
    if not smd:
        was = "unknown" if before is None else f"{abs(before):.3f}"
        return [
            f"Every standardized difference is 0. Before matching, the worst was {was} ({what})."
        ]
    end = "over all its levels." if before is None else f"it was {abs(before):.3f} before matching."
    return [
        f"The worst standardized difference is {smd:.3f} ({worst['verdict']}), for {what}; {end}"
    ]


# Repeated matches in words: the runs of a shuffle, and the designs of a grid.


CAVEAT = (
    "This spread is not a standard error. Every run uses the same data, so it shows only how much "
    "the order of matching matters, and nothing of how another sample would differ."
)


def describe_runs(runs: Runs) -> str:
    unmatched = runs.column("n_unmatched")
    counts = " to ".join(dict.fromkeys(f"{n:,.0f}" for n in (unmatched.min(), unmatched.max())))
    sections = {
        runs.estimand: list(_estimates(runs)) if runs.outcome else [],
        "Hazard": list(_spread(runs, "hazard_ratio", 3, "Ratio: median")) if runs.time else [],
        "Unmatched": [f"{counts} {WHOM[runs.estimand]}"],
        "Notes": [CAVEAT, *runs.notes],
    }
    title = f"Greedy matching in {runs.extent} of the {WHOM[runs.estimand]}"
    return sectioned(title, sections)


def _estimates(runs: Runs) -> Iterator[str]:
    digits = decimals(runs.reference) + 1
    yield from _spread(runs, "estimate", digits, f"On {runs.outcome}: median")
    errors = runs.column("std_error")
    if known := errors[np.isfinite(errors)].tolist():
        clear = np.sum((runs.column("ci_low") > 0) | (runs.column("ci_high") < 0))
        yield (
            f"A run's own standard error is typically {np.median(known):,.{digits}f}, and the 95% "
            f"interval leaves out zero in {clear:,} run(s)."
        )


def _spread(runs: Runs, name: str, digits: int, lead: str) -> Iterator[str]:
    values = runs.column(name)
    if known := values[np.isfinite(values)].tolist():
        low, middle, high = (f"{v:z,.{digits}f}" for v in np.quantile(known, [0, 0.5, 1]))
        yield f"{lead} {middle}; the runs range from {low} to {high}."
    if len(known) < len(values):
        yield f"{len(values) - len(known):,} run(s) have too little to estimate it from."
    if (own := runs.reference[name]) is not None:
        yield f"In order {runs.order!r}, as nearest matches, it is {own:z,.{digits}f}."


def design_name(row: Record) -> str:
    return str(row["design"] + (f": {row['outcome_class']}" if row["outcome_class"] else ""))


def describe_designs(rows: Sequence[Record], outcome: str) -> str:
    digits = max((decimals(row) for row in rows if row["estimate"] is not None), default=0)

    def cells(row: Record) -> list[str]:
        if row["estimate"] is None:
            return [design_name(row), "none", "", "0%", ""]
        span = "too few units"
        if row["std_error"] is not None:
            span = f"{row['ci_low']:z,.{digits}f} to {row['ci_high']:z,.{digits}f}"
        balance = "" if row["max_smd"] is None else f"{row['max_smd']:.3f} {row['verdict']}"
        estimate = f"{row['estimate']:z,.{digits}f}"
        return [design_name(row), estimate, span, percent(row["matched_share"]), balance]

    header = ("design", rows[0]["estimand"], "95% interval", "matched", "worst SMD")
    lines = [
        f"The effect on {outcome}, by design",
        "",
        *text_table(header, [cells(row) for row in rows]),
        "",
        "Each estimate describes the units that its design matched.",
        "Choose a design by its balance and matched share, never by its estimate.",
    ]
    return "\n".join(map(printable, lines))
