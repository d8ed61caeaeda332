"""What the values of the treatment and the outcome mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ame_sql.data import limits
from ame_sql.data.levels import Label, Level, Tally, spelling
from ame_sql.data.roles import Columns
from ame_sql.db.values import Column
from ame_sql.errors import Checks, InputError, listing
from ame_sql.settings import Roles
from ame_sql.settings.options import number_or_text
from ame_sql.settings.policy import Aipw

_WORDS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], 1),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n"], 0),
}
_ABSENCE = re.compile(r"control|placebo|holdout|baseline|^(c$|0|non|not|no\b|no_|un|never)", re.I)
Codes = dict[str, int]  # from a value's text to the number that stands for it


@dataclass(frozen=True)
class Outcome:
    name: str
    type: Literal["continuous", "binary", "multiclass"]
    classes: Sequence[str] = ()  # of a multi-class outcome, whose `y` indexes this list
    origin: float = 0.0  # subtracted before summing, so that a large mean costs no precision
    variance: float = 0.0
    column: str = "y"  # that holds its values in a design

    def targets(self, y: NDArray[np.float64]) -> NDArray[np.float64]:
        """A column for each class, or the one centred outcome."""
        if self.classes:
            return np.equal.outer(y, np.arange(len(self.classes))).astype(float)
        return (y - self.origin)[:, None]


@dataclass(frozen=True)
class Responses:
    """How the treatment and the outcome become numbers."""

    arm_labels: Sequence[Label]  # control first; 0 and 1 where there are two
    arms: Codes
    outcome: Outcome | None
    outcome_codes: Codes | None  # None for an outcome that is a number already
    fills_outcome: bool  # does a missing outcome count as zero?


def coded_responses(columns: Columns, roles: Roles | Aipw) -> list[Column]:
    """The treatment, and the outcome unless it is a plain number: those whose levels are needed."""
    outcome = columns.outcome
    is_plain = outcome and outcome.is_number and roles.positive is None
    if not outcome or (is_plain and not _is_categorical(columns, roles)):
        return [columns.treatment]
    return [columns.treatment, outcome]


def read_responses(
    tally: Tally, columns: Columns, roles: Roles | Aipw, classes: Sequence[str] = ()
) -> Responses:
    """Only `aipw` takes more than two arms. `classes` are those already known of the outcome."""
    treatment, *coded = coded_responses(columns, roles)
    outcome, events = Outcome(columns.outcome.name, "continuous") if columns.outcome else None, None
    with Checks() as checks:
        with checks.noting():
            arms, codes = _arms(tally, treatment, roles)
        for column in coded:
            with checks.noting():
                if tally.distinct(column) > limits.CLASSES:
                    raise InputError(
                        f"The outcome {column.name!r} is read as classes, but has "
                        f"{_values(tally, column)}; the limit is {limits.CLASSES}. If it holds "
                        "amounts, make it a number column."
                    )
                outcome, events = _outcome_codes(
                    column,
                    _not_blank(tally.levels(column)),
                    roles.positive,
                    as_classes=_is_categorical(columns, roles),
                    classes=classes,
                )
    return Responses(arms, codes, outcome, events, roles.missing_outcome == "zero")


def _values(tally: Tally, column: Column) -> str:
    return f"{tally.distinct(column):,} values ({listing(tally.examples(column))})"


def _arms(tally: Tally, treatment: Column, roles: Roles | Aipw) -> tuple[Sequence[Label], Codes]:
    """A treatment of many values is refused before they are fetched."""
    if isinstance(roles, Aipw) and tally.distinct(treatment) > limits.ACTIONS:
        raise InputError(
            f"The treatment {treatment.name!r} has {_values(tally, treatment)}; the limit is "
            f"{limits.ACTIONS} arms. Derive the arms in a query."
        )
    if tally.distinct(treatment) > limits.CLASSES:
        raise InputError(_not_binary(treatment, _values(tally, treatment)))
    levels = _not_blank(tally.levels(treatment))
    nulls = tally.rows - sum(level.rows for level in levels)
    if nulls and len({_folded(level.label) for level in levels}) == 1:
        raise InputError(
            f"The treatment {treatment.name!r} holds only {levels[0].label!r}, and is missing in "
            f"{nulls:,} row(s). If those are the other arm, fill them in with coalesce in a query."
        )
    if isinstance(roles, Aipw):
        if not levels:
            raise InputError(f"The source has no rows with a value of {treatment.name!r}.")
        return _arm_codes(treatment, levels, roles.treated_value, roles.control_value)
    return [0, 1], _treatment_codes(treatment, levels, roles.treated_value)


def further_outcomes(tally: Tally, columns: Columns) -> list[tuple[Outcome, Codes | None]]:
    """The outcomes after the first, each with its codes unless it is a number."""
    found = []
    for at, column in enumerate(columns.further, 1):
        codes = None
        if not column.is_number:
            is_few = tally.distinct(column) <= limits.CLASSES
            if not is_few or (codes := _yes_or_no(_not_blank(tally.levels(column)))) is None:
                raise InputError(
                    f"outcome: {column.name!r} holds {listing(tally.examples(column))}. After the "
                    "first, give number or yes/no columns, or derive them in a query."
                )
        found.append((Outcome(column.name, "continuous", column=f"y{at}"), codes))
    return found


def _is_categorical(columns: Columns, roles: Roles | Aipw) -> bool:
    """Was the outcome declared to have classes? Only a match takes such an outcome."""
    name = columns.outcome and columns.outcome.name
    return isinstance(roles, Roles) and name in columns.categorical


def _treatment_codes(column: Column, levels: Sequence[Level], treated_value: Any) -> Codes:
    """1 for treated and 0 for control."""
    labels = [level.label for level in levels]
    if treated_value is None and (codes := _yes_or_no(levels)) is not None:
        return codes
    if len({_folded(label) for label in labels}) > 2:
        raise InputError(_not_binary(column, f"{len(labels)} values ({listing(labels)})"))
    if treated_value is None:
        guess = _likely_order(levels)[-1]
        raise InputError(
            f"The treatment {column.name!r} holds {listing(labels)}. "
            f"Say which means treated, with treated_value; {guess!r} is a guess.",
            treated_value=guess,
        )
    return _indicator(column, levels, treated_value, "treated_value")


def _arm_codes(
    column: Column, levels: Sequence[Level], treated_value: Any, control_value: Any
) -> tuple[list[Label], Codes]:
    """Two or more arms, control first, and each value's index among them. Two are 0 and 1."""
    arms: dict[str, Label] = {}
    for level in levels:
        arms.setdefault(_folded(level.label), level.label)
    if control_value is None and len(arms) <= 2:
        return [0, 1], _treatment_codes(column, levels, treated_value)
    is_numbered = list(arms) == [str(index) for index in range(len(arms))]
    if treated_value is not None or (control_value is None and not is_numbered):
        guess = _likely_order(levels)[0] if control_value is None else control_value
        raise InputError(
            f"The treatment {column.name!r} has {len(arms)} values ({listing(arms.values())}). "
            "If each is an arm, say which the others are compared with, using control_value "
            f"alone; {guess!r} is a guess.",
            **{"control_value": guess} if treated_value is None else {},
        )
    is_control = _indicator(column, levels, control_value or 0, "control_value")
    first = next(_folded(level.label) for level in levels if is_control[level.text])
    order = list(dict.fromkeys([first, *arms]))
    codes = {level.text: order.index(_folded(level.label)) for level in levels}
    return [arms[arm] for arm in order] if len(order) > 2 else [0, 1], codes


def _outcome_codes(
    column: Column,
    levels: Sequence[Level],
    positive: Any,
    *,
    as_classes: bool,
    classes: Sequence[str],
) -> tuple[Outcome, Codes]:
    """An outcome that is not a plain number. `classes` are those already known from the data."""
    if positive is not None:
        return Outcome(column.name, "binary"), _indicator(column, levels, positive, "positive")
    is_many = as_classes and len({level.text.strip().casefold() for level in levels}) > 2
    if not classes and not is_many and (codes := _yes_or_no(levels)) is not None:
        return Outcome(column.name, "binary"), codes
    labels = [spelling(level.label) for level in levels]
    if not classes and len(labels) <= 2:
        raise no_event(column.name, levels)
    words = [label for label in labels if isinstance(number_or_text(label), str)]
    if not as_classes and len(words) < len(labels) / 2:
        among = f", with {listing(words)} among them" if words else ""
        raise InputError(
            f"The outcome {column.name!r} holds numbers as text{among}. Make it a number "
            "column, or list it in categorical if they are classes."
        )
    known = list(dict.fromkeys([*classes, *labels]))
    codes = {level.text: known.index(label) for level, label in zip(levels, labels, strict=True)}
    return Outcome(column.name, "multiclass", known), codes


def no_event(name: str, levels: Sequence[Level]) -> InputError:
    problem = f"The outcome {name!r} holds {listing(spelling(level.label) for level in levels)}."
    if not levels:
        return InputError(f"The outcome {name!r} has no values. Name another.")
    guess = _likely_order(levels)[-1]
    return InputError(
        f"{problem} Say which is the event, with positive; {guess!r} is a guess.", positive=guess
    )


def _likely_order(levels: Sequence[Level]) -> list[Label]:
    """From the value most like a control or a non-event, by its words, size or frequency."""

    def rank(level: Level) -> tuple[bool, float]:
        size = level.label if isinstance(level.label, int | float) else -level.rows
        return not _ABSENCE.search(str(level.label)), size

    return [level.label for level in sorted(levels, key=rank)]


def truth_of(label: object) -> int | None:
    """1 or 0 for any spelling of yes or no."""
    return _WORDS.get(_folded(label))


def _not_binary(column: Column, values: str) -> str:
    return (
        f"The treatment {column.name!r} must have two values, but has {values}. "
        "Give a yes/no column as treatment, or derive one in a query."
    )


def _folded(label: object) -> str:
    word = spelling(label).strip().casefold()
    return str(_WORDS.get(word, word))


def _not_blank(levels: Sequence[Level]) -> list[Level]:
    return [level for level in levels if level.text.strip()]


def _yes_or_no(levels: Sequence[Level]) -> Codes | None:
    words = {level.text: _folded(level.label) for level in levels}
    return {t: int(word) for t, word in words.items()} if {*words.values()} <= {"0", "1"} else None


def _indicator(column: Column, levels: Sequence[Level], value: Any, option: str) -> Codes:
    if column.is_number and isinstance(value, str):
        value = number_or_text(value)
    codes = {level.text: int(_folded(level.label) == _folded(value)) for level in levels}
    if not any(codes.values()):
        found = listing(level.label for level in levels)
        raise InputError(f"{option}: {value!r} is not in {column.name!r}, which holds {found}.")
    return codes
