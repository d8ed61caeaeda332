"""A study over time in words: its summary, and its report."""

import base64
from collections.abc import Iterator
from typing import Any, Literal

from ame_sql.db.values import Record
from ame_sql.design.balance import imbalance_of, worst_imbalance
from ame_sql.errors import InputError, listing
from ame_sql.report.page import Check, settings_shown, templates
from ame_sql.report.plots.kinds import Kind, check_matplotlib
from ame_sql.report.text import decimals, number, percent, sectioned, source_of, text_table
from ame_sql.settings.options import choice
from ame_sql.store.record import Run
from ame_sql.store.tables import Finished

_FEW = 30  # clusters in an arm

StudyPlot = Literal["event_study", "curves", "balance"]
PLOTS = {
    "event_study": Kind(
        "What changed after adoption?",
        "Each dot is the adopters' change less their controls'. The thick bar is its 95% interval, "
        "and the thin bars hold every period's effect at once 95% of the time. Blue dots should "
        "lie near zero. Grey periods were used for matching, so they are no evidence either way.",
    ),
    "curves": Kind(
        "How did adopters and their controls fare?",
        "The mean outcome of each. Later periods hold only the early cohorts, so both lines can "
        "move with who is in them: read the gap, not the slope.",
    ),
    "balance": Kind(
        "Were they alike before adoption?",
        "The further right a dot, the more adopters and controls differ on that covariate or "
        "earlier outcome. The estimate is corrected for what matching leaves.",
    ),
}


def rows_of(study: Finished[Run], table: str, outcome: str | None = None) -> list[Record]:
    """A table's rows for all the adopters: of one outcome, or else of each."""
    rows = study.summaries[table]
    return [r for r in rows if r["segment_column"] is None and outcome in (None, r["outcome"])]


def summarize(study: Finished[Run]) -> str:
    run, effects = study.run, rows_of(study, "effects")
    periods = [
        [row["relative_period"], *_figures(row, "estimate", "band_low", "band_high"), *_who(row)]
        for row in rows_of(study, "by_period", effects[0]["outcome"])
        if 0 <= row["relative_period"] < 12
    ]
    header = "since", "estimate", "band_low", "band_high", "adopters", "cohorts"
    return sectioned(
        f"Event study on {source_of(run)}: {_title(study)}",
        {
            "Effect": [line for row in effects for line in _finding(row)],
            "Periods": [f"{run.details['periods']}.", *text_table(header, periods)],
            "Units": [*_units(run)],
            "Checks": [f"{each.heading}. {each.text}" for each in _checks(study)],
            "Notes": run.notes,
            "Stored": [f"{study.prefix}_*"] if study.prefix else [],
        },
    )


def draw(study: Finished[Run], kind: str, outcome: str | None = None) -> Any:
    kind, names = choice(*PLOTS).check("kind", kind), study.run.settings["outcome"]
    if outcome not in (None, *names):
        raise InputError(f"outcome: this study has {listing(names)}, not {outcome!r}.")
    if kind == "balance" and not study.summaries["balance"]:
        raise InputError("This study matched on no covariate or lag, so it has no balance to draw.")
    check_matplotlib()
    from ame_sql.report.plots import match, panel

    if kind == "balance":
        return match.balance_of(study.summaries["balance"])
    return getattr(panel, kind)(rows_of(study, "by_period", outcome or names[0]))


def report_html(study: Finished[Run]) -> str:
    def image(kind: str, outcome: str | None) -> str:
        return base64.b64encode(draw(study, kind, outcome).to_bytes("svg")).decode()

    run, names = study.run, study.run.settings["outcome"]
    drawn = [(kind, name) for name in names for kind in ("event_study", "curves")]
    drawn += [("balance", None)] * bool(study.summaries["balance"])
    segments = [row for row in study.summaries["effects"] if row["segment_column"]]
    values = {
        "run": run,
        "title": f"T{_title(study)[1:]}",
        "findings": [[*_finding(row)] for row in rows_of(study, "effects")],
        "checks": [*_checks(study)],
        "units": [*_units(run)],
        "plots": [(PLOTS[kind], image(kind, outcome)) for kind, outcome in drawn],
        "periods": rows_of(study, "by_period", names[0]),
        "segments": segments,
        "figures": _figures,
        "settings": settings_shown(run),
    }
    return templates().get_template("event_study.html").render(values)


def _title(study: Finished[Run]) -> str:
    return f"the effect of adoption on {', '.join(study.run.settings['outcome'])}"


def _figures(row: Record, *names: str) -> list[str]:
    return ["" if row[name] is None else f"{row[name]:z,.{decimals(row)}f}" for name in names]


def _who(row: Record) -> tuple[int, int]:
    return row["n_treated"], row["n_cohorts"]


def _finding(row: Record) -> Iterator[str]:
    estimate, low, high = _figures(row, "estimate", "ci_low", "ci_high")
    sure = f"95% interval {low} to {high}" if low else "no interval: too few units vary"
    yield f"{row['outcome']}: {estimate} per adopter and period ({sure})."
    lift = f", a lift of {row['lift']:z.1%}" if row["lift"] and row["mean_control"] > 0 else ""
    yield (
        f"That is {number(row['total'])} over the {row['n_periods']:,} periods that adopters were "
        f"compared in from adoption on{lift}."
    )


def _units(run: Run) -> Iterator[str]:
    n = run.details
    yield (
        f"Of {n['n_units']:,} units, {n['n_adopters']:,} adopt within these periods and "
        f"{n['n_never']:,} do not. {n['n_matched']:,} adopters were matched "
        f"({percent(n['n_matched'] / n['n_adopters'])})."
    )
    reasons = {
        "n_already": "had adopted by the first period (give NULL, not 0, for never)",
        "n_no_history": "adopted with too few earlier periods observed",
        "n_unmatched": "adopted, but had no control like them",
    }
    for name, reason in reasons.items():
        if n[name]:
            yield f"Left out: {n[name]:,} that {reason}."
    if n["n_sampled_cohorts"]:
        yield f"{n['n_sampled_cohorts']:,} cohort(s) drew their controls from a random sample."


def _checks(study: Finished[Run]) -> Iterator[Check]:
    effects = rows_of(study, "effects")
    for row in effects:
        of = f" for {row['outcome']}" * (len(effects) > 1)
        yield _placebo(row["placebo_p_value"], of)
        if row["estimate_in_levels"] is not None and row["std_error"] is not None:
            yield _levels(row, of)
    if (fewest := effects[0]["n_clusters"]) < _FEW:
        text = f"One side has only {fewest} independent unit(s), so the intervals are rough."
        yield Check("fair", "Few units", text)
    worst = worst_imbalance(study.summaries["balance"])
    if worst and worst["verdict"] != "adequate":
        text = (
            f"The standardized difference in {worst['covariate']} is {imbalance_of(worst):.2f} "
            "after matching, so the estimate leans on a linear correction."
        )
        yield Check("poor" if worst["verdict"] == "serious" else "fair", "Imbalance remains", text)


def _placebo(p: float | None, of: str) -> Check:
    if p is None:
        text = "No earlier period is left over from matching to test parallel trends on."
        return Check("note", f"No placebo test{of}", text)
    shown = f"= {p:.2g}" if p >= 0.001 else "< 0.001"
    where = f"in earlier periods that were not matched on (p {shown})"
    if p < 0.05:
        text = f"Adopters and controls were already drifting apart {where}."
        return Check("poor", f"The placebo test fails{of}", text)
    return Check("good", f"The placebo test passes{of}", f"No drift shows {where}.")


def _levels(row: Record, of: str) -> Check:
    estimate, other = _figures(row, "estimate", "estimate_in_levels")
    text = f"Comparing the matched units' levels, not their changes, gives {other}"
    if row["ci_low"] <= row["estimate_in_levels"] <= row["ci_high"]:
        return Check("good", f"Two designs agree{of}", f"{text}.")
    text += (
        f". Trust {estimate} if adoption follows a unit's usual level or its recent periods. If it "
        "follows its whole history, the effect may lie between the two."
    )
    return Check("fair", f"Two designs disagree{of}", text)
