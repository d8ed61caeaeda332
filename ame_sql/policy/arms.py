"""The units to score: read, given an arm from 0, and checked."""

from collections.abc import Sequence
from dataclasses import dataclass

from ame_sql.data import limits
from ame_sql.data.encode import salt
from ame_sql.data.levels import Category, Label, Tally, spelling
from ame_sql.data.responses import Codes, arm_codes, check_few_values, outcome_codes
from ame_sql.db.database import Database
from ame_sql.db.values import Name, Record, Sql, Table
from ame_sql.errors import InputError, listing
from ame_sql.policy.columns import ScoreColumns, check_unique, score_columns
from ame_sql.settings.common import check_outcomes, missing_notes
from ame_sql.settings.policy import Aipw
from ame_sql.sources.source import Source

TWO_ARMS = ("control", "treat")


@dataclass(frozen=True)
class Study:
    table: Table  # of the query policy/read
    columns: ScoreColumns
    arms: Sequence[Label]  # control first; 0 and 1 where there are two
    sizes: Sequence[int]  # each arm's usable units
    is_binary: bool  # of the outcome
    notes: Sequence[str]

    @property
    def names(self) -> Sequence[str]:
        return TWO_ARMS if len(self.arms) == 2 else [spelling(arm) for arm in self.arms]


def read_study(source: Source, settings: Aipw) -> Study:
    db, columns = source.db, score_columns(source, settings)
    with db.atomic():
        rows = source.select(columns.used)
        arms, codes, events = _meanings(db, rows, columns, settings)
        _check_given(columns, arms)
        check_unique(db, rows, columns.id)
        table = db.create(
            "policy/read",
            rows=rows,
            columns=columns,
            arms=codes,
            outcome_codes=events,
            fills_outcome=settings.missing_outcome == "zero",
            salt=salt(settings.seed),
            folds=settings.folds,
        )
    found = db.records("policy/census", table=table, columns=columns, arms=range(len(arms)))
    census = {row["arm"]: row for row in found if row["arm"] is not None}
    totals = {name: sum(row[name] for row in census.values()) for name in found[0]}
    _check_values(totals, columns, settings)
    sizes = [census[arm]["n_usable"] if arm in census else 0 for arm in range(len(arms))]
    if min(sizes) < 2:
        raise InputError(
            f"The arm {arms[sizes.index(min(sizes))]!r} of {columns.treatment.name!r} has "
            f"{min(sizes)} usable unit(s). Check treatment, and any rows dropped as missing."
        )
    lacking = table.rows - totals["n_rows"], totals["n_no_outcome"]
    notes = list(missing_notes(*lacking, settings.missing_outcome))
    return Study(table, columns, arms, sizes, not totals["n_not_binary"], notes)


def _meanings(
    db: Database, rows: Name | Sql, columns: ScoreColumns, settings: Aipw
) -> tuple[list[Label], Codes, Codes | None]:
    """The arms and their codes, and the codes of an outcome that is not a plain number."""
    treatment, outcome = columns.treatment, columns.outcome
    is_coded = not outcome.is_number or settings.positive is not None
    tally = Tally(db, rows, [Category(c) for c in [treatment, *[outcome] * is_coded]])
    if not tally.rows or not tally.present(treatment):
        raise InputError(f"The source has no rows with a value of {treatment.name!r}.")
    if tally.distinct(treatment) > limits.ACTIONS:
        raise InputError(
            f"The treatment {treatment.name!r} has {tally.distinct(treatment):,} values "
            f"({listing(tally.examples(treatment))}); the limit is {limits.ACTIONS} arms. "
            "Derive the arms in a query."
        )
    if is_coded:
        check_few_values(tally, outcome, "outcome")
    levels = tally.levels(treatment)
    arms, codes = arm_codes(treatment, levels, settings.treated_value, settings.control_value)
    if not is_coded:
        return arms, codes, None
    meaning, events = outcome_codes(
        outcome, tally.levels(outcome), settings.positive, as_classes=False, classes=()
    )
    if meaning.classes:
        raise InputError(
            f"The outcome {outcome.name!r} holds {listing(meaning.classes)}. "
            "Say which is the event, with positive."
        )
    return arms, codes, events


def _check_given(columns: ScoreColumns, arms: Sequence[Label]) -> None:
    counts = {"propensity": len(columns.propensity), "predictions": len(columns.predictions)}
    for option, count in counts.items():
        if count not in (0, len(arms)) and (option, count, len(arms)) != ("propensity", 1, 2):
            raise InputError(
                f"{option} names {count} column(s). Give one for each arm, in this order: "
                f"{listing(arms, limits.ACTIONS)}."
            )


def _check_values(totals: Record, columns: ScoreColumns, settings: Aipw) -> None:
    check_outcomes(columns.outcome.name, totals["n_no_outcome"], settings.missing_outcome)
    if bad := totals.get("bad_propensity"):
        raise InputError(
            f"propensity: {listing(settings.propensity)} must be from 0 to 1, and sum to 1 over "
            f"the arms, which fails in {bad:,} row(s). Give probabilities, with none missing."
        )
    if bad := totals.get("bad_predictions"):
        raise InputError(
            f"predictions: {listing(settings.predictions)} are NULL, NaN or infinite in {bad:,} "
            "row(s). Give every unit a prediction for each arm."
        )
