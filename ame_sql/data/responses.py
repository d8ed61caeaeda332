"""What the values of the treatment and the outcome mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ame_sql.data import limits
from ame_sql.data.levels import Label, Level, Tally, spelling
from ame_sql.db.values import Column
from ame_sql.errors import InputError, listing
from ame_sql.settings.options import number_or_text

_WORDS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], 1),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n"], 0),
}
Codes = dict[str, int]  # from a value's text to the number that stands for it


@dataclass(frozen=True)
class Outcome:
    name: str
    type: Literal["continuous", "binary", "multiclass"]
    classes: Sequence[str] = ()  # of a multi-class outcome, whose `y` is a place in this list
    origin: float = 0.0  # subtracted before summing, so that a large mean costs no precision
    variance: float = 0.0

    def targets(self, y: NDArray[np.float64]) -> NDArray[np.float64]:
        """A column for each class, or the one centred outcome."""
        if self.classes:
            return np.equal.outer(y, np.arange(len(self.classes))).astype(float)
        return (y - self.origin)[:, None]


def check_few_values(tally: Tally, column: Column, role: Literal["treatment", "outcome"]) -> None:
    """Refuse a many-valued column before its values are fetched."""
    if (distinct := tally.distinct(column)) <= limits.CLASSES:
        return
    values = f"{distinct:,} values ({listing(tally.examples(column))})"
    if role == "treatment":
        raise InputError(_not_binary(column, values))
    raise InputError(
        f"The outcome {column.name!r} is read as classes, but has {values}; the limit is "
        f"{limits.CLASSES}. If it holds amounts, make it a number column."
    )


def treatment_codes(column: Column, levels: Sequence[Level], treated_value: Any) -> Codes:
    """1 for treated and 0 for control."""
    levels = _not_blank(levels)
    labels = [level.label for level in levels]
    if treated_value is None and (codes := _yes_or_no(levels)) is not None:
        return codes
    if len({_folded(label) for label in labels}) > 2:
        raise InputError(_not_binary(column, f"{len(labels)} values ({listing(labels)})"))
    if treated_value is None:
        raise InputError(
            f"The treatment {column.name!r} holds {listing(labels)}. "
            "Say which means treated, with treated_value."
        )
    return _indicator(column, levels, treated_value, "treated_value")


def arm_codes(
    column: Column, levels: Sequence[Level], treated_value: Any, control_value: Any
) -> tuple[list[Label], Codes]:
    """Two or more arms, control first, and each value's place among them. Two are 0 and 1."""
    levels = _not_blank(levels)
    arms: dict[str, Label] = {}
    for level in levels:
        arms.setdefault(_folded(level.label), level.label)
    if control_value is None and len(arms) <= 2:
        return [0, 1], treatment_codes(column, levels, treated_value)
    is_numbered = list(arms) == [str(place) for place in range(len(arms))]
    if treated_value is not None or (control_value is None and not is_numbered):
        raise InputError(
            f"The treatment {column.name!r} has {len(arms)} values ({listing(arms.values())}). "
            "If each is an arm, say which the others are compared with, using control_value alone."
        )
    is_control = _indicator(column, levels, control_value or 0, "control_value")
    first = next(_folded(level.label) for level in levels if is_control[level.text])
    order = list(dict.fromkeys([first, *arms]))
    codes = {level.text: order.index(_folded(level.label)) for level in levels}
    return [arms[arm] for arm in order] if len(order) > 2 else [0, 1], codes


def outcome_codes(
    column: Column,
    levels: Sequence[Level],
    positive: Any,
    *,
    as_classes: bool,
    classes: Sequence[str],
) -> tuple[Outcome, Codes]:
    """An outcome that is not a plain number. `classes` are those already known from the data."""
    levels = _not_blank(levels)
    if positive is not None:
        return Outcome(column.name, "binary"), _indicator(column, levels, positive, "positive")
    is_many = as_classes and len({level.text.strip().casefold() for level in levels}) > 2
    if not classes and not is_many and (codes := _yes_or_no(levels)) is not None:
        return Outcome(column.name, "binary"), codes
    labels = [spelling(level.label) for level in levels]
    if not classes and len(labels) <= 2:
        raise InputError(
            f"The outcome {column.name!r} holds {listing(labels)}. "
            "Say which is the event, with positive."
        )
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
