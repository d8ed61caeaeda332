"""Repeated matches in words: the runs of a shuffle, and the designs of a grid."""

from collections.abc import Iterator, Sequence

import numpy as np

from ame_sql.db.values import Record
from ame_sql.report.summary import WHOM
from ame_sql.report.text import decimals, percent, printable, sectioned, text_table
from ame_sql.runner.shuffling import Runs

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
