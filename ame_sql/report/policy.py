"""Scores and rules in words."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from ame_sql.db.values import Record
from ame_sql.policy.rules import Linear, Test, Tree
from ame_sql.report.text import Verbatim, named, printable, sectioned, source_of, text_table
from ame_sql.store.record import PolicyRun, Run, ScoresRun
from ame_sql.store.tables import Finished


def summarize_scores(finished: Finished[ScoresRun]) -> str:
    run, summaries, prefix = finished.run, finished.summaries, finished.prefix
    settings, details = run.settings, run.details
    has_many = len(details["arms"]) > 2
    effects = [
        [
            row["estimand"] + f" of {row['arm']}" * (has_many and row["estimand"][0] == "A"),
            *_cells(row),
        ]
        for row in summaries["effects"]
    ]
    arms = [f"in arm {name}" for name in details["names"]] if has_many else ["control", "treated"]
    sizes = zip(arms, details["sizes"], strict=True)
    models = [
        f"{role}: {'your own' if settings[given] else settings[model] or 'the default'}"
        for role, given, model in (
            ("Propensity", "propensity", "propensity_model"),
            ("Outcome", "predictions", "outcome_model"),
        )
    ]
    is_fitted = not (settings["propensity"] and settings["predictions"])
    covariates = details["covariates"]
    return _page(
        f"AIPW on {source_of(run)}: the effect of {settings['treatment']} on {settings['outcome']}",
        {
            "Effects": text_table(["", "estimate", "std. error", "95% interval"], effects),
            "Units": [
                f"{sum(details['sizes']):,} of {details['n_rows']:,} rows scored: "
                + ", ".join(f"{size:,} {name}" for name, size in sizes)
            ],
            "Covariates": [f"{named(covariates)} (assumed pre-treatment)"] * bool(covariates),
            "Models": [". ".join(models + [f"{settings['folds']} folds"] * is_fitted) + "."],
            "Overlap": [details["overlap"]],
        },
        run,
        prefix,
    )


def summarize_policy(finished: Finished[PolicyRun]) -> str:
    run, summaries, prefix = finished.run, finished.summaries, finished.prefix
    settings, details = run.settings, run.details
    rows = [[row["policy"], *_cells(row)[::2], _gain(row)] for row in summaries["value"]]
    shares = zip(details["names"], details["assigned"], strict=True)
    net = f", net of the cost {settings['cost']}" if settings["cost"] else ""
    better = "lower" if settings["minimize"] else "higher"
    return _page(
        f"{run.title} on {source_of(run)}",
        {
            "Rule": list(map(Verbatim, rule_lines(run))),
            "Value": [
                f"The mean per unit{net}, cross-fitted over {details['folds']} folds; "
                f"{better} is better.",
                *text_table(["", "value", "95% interval", "rule minus this"], rows),
            ],
            "Actions": [", ".join(f"{name}: {count:,}" for name, count in shares)],
            "Features": [named(list(details["features"]))],
        },
        run,
        prefix,
    )


def rule_lines(run: PolicyRun) -> list[str]:
    rule, names, kinds = run.rule, run.details["names"], run.details["features"]

    def tree(node: Tree, indent: str) -> Iterator[str]:
        if isinstance(node, int):
            yield f"{indent}{names[node]}"
            return
        for head, side in ((f"if {question(node.test, kinds)}:", node.yes), ("else:", node.no)):
            if isinstance(side, int):
                yield f"{indent}{head} {names[side]}"
            else:
                yield f"{indent}{head}"
                yield from tree(side, indent + "    ")

    def linear(score: Linear) -> Iterator[str]:
        yield f"{names[1]} if this is above 0, else {names[0]}:"
        yield f"    {score.intercept:.4g}"
        for term in score.terms:
            centered = f"({term.feature} {_signed(-term.center, 10)})"
            factor = f"[{question(term.test, kinds)}]" if term.test else centered
            yield f"    {_signed(term.weight, 4)} * {factor}"

    return list(map(printable, linear(rule) if isinstance(rule, Linear) else tree(rule, "")))


def question(test: Test, kinds: Mapping[str, str]) -> str:
    if test.relation == "null":
        return f"{test.feature} is NULL"
    value = repr(test.value).removesuffix(".0")
    if kinds[test.feature] == "boolean":
        value = str(test.value)
    elif isinstance(test.value, float) and kinds[test.feature] in ("time", "instant"):
        value = str(datetime(1970, 1, 1) + timedelta(seconds=test.value)).removesuffix(" 00:00:00")
    is_plain = test.nulls_pass is None or test.relation == "="
    nulls = "" if is_plain else " or NULL" if test.nulls_pass else " (not NULL)"
    return f"{test.feature} {test.relation} {value}{nulls}"


def _signed(number: float, digits: int) -> str:
    return f"{'-' if number < 0 else '+'} {abs(number):.{digits}g}"


def _cells(row: Record) -> list[str]:
    if row["estimate"] is None:
        return ["withheld", "", "no overlap"]
    span = f"{row['ci_low']:.5g} to {row['ci_high']:.5g}"
    return [f"{row['estimate']:.5g}", f"{row['std_error']:.3g}", span]


def _gain(row: Record) -> str:
    if row["gain"] is None:
        return ""
    return f"{row['gain']:+.4g} ({row['gain_ci_low']:.4g} to {row['gain_ci_high']:.4g})"


def _page(title: str, sections: Mapping[str, Sequence[str]], run: Run, prefix: str | None) -> str:
    last = {"Notes": run.notes, "Stored": [f"{prefix}_*"] if prefix else []}
    return sectioned(title, {**sections, **last})
