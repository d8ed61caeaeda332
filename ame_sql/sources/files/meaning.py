"""What a column of text means, from the shapes of its cells. See sql/files/shapes.sql."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ame_sql.errors import listing
from ame_sql.settings import Roles
from ame_sql.sources.files.parts import folded
from ame_sql.sources.files.text import SET_ENCODING

_GAPS = {"blank", "null", "na", "dash"}
_WHOLE = {"integer", "long"}
NUMBERS = _WHOLE | {"float", "point", "comma", "point_or_thousands", "comma_or_thousands"}
_LOCAL_DATES = {"day_first", "month_first", "day_or_month"}


@dataclass(frozen=True)
class Shape:
    """The cells of one column that look alike."""

    rows: int
    example: str
    markers: Sequence[str] | None  # each spelling, if they are words like NA
    is_untidy: bool
    twins: Sequence[str] | None  # labels of the column that may be one, typed in two ways


Shapes = dict[str, Shape]


@dataclass(frozen=True)
class Context:
    name: str
    roles: Roles
    has_commas: bool = False  # is there a sign that the file's decimal mark is a comma?

    def is_among(self, names: Iterable[str | None]) -> bool:
        return folded(self.name) in {folded(name) for name in names if name}

    @property
    def is_covariate(self) -> bool:
        roles = self.roles
        if tuple(roles.covariates) == ("all",):
            return not self.is_among([roles.id or "id", roles.treatment, roles.outcome])
        return self.is_among([*roles.covariates, *roles.exact])


@dataclass(frozen=True)
class Meaning:
    type: Literal["text", "boolean", "bigint", "double", "date", "timestamp", "timestamptz"]
    decimal: str | None = None  # the decimal mark, if there are separators to deal with
    order: Literal["day_first", "month_first"] | None = None
    has_gaps: bool = False  # are there cells that hold something, yet mean NULL?
    problem: str | None = None  # the column stays text, and a run may not use it

    def as_text(self) -> "Meaning":
        return Meaning("text", has_gaps=self.has_gaps)


def meaning_of(shapes: Shapes, context: Context) -> Meaning:
    values = {name: shape for name, shape in shapes.items() if name not in _GAPS}
    meaning = _typed(values, context, has_na="na" in shapes)
    if meaning.type == "text" and not meaning.problem:
        meaning = replace(meaning, problem=_text_problem(shapes, values, context))
    if meaning.problem:
        meaning = replace(meaning, problem=f"The column {context.name!r} holds {meaning.problem}")
    return replace(meaning, has_gaps=bool(shapes.keys() & _GAPS - {"blank"}))


def _typed(values: Shapes, context: Context, *, has_na: bool) -> Meaning:
    seen = values.keys()
    if not seen:  # an outcome without values is a missing number, not a set of classes
        return Meaning("double" if context.is_among([context.roles.outcome]) else "text")
    if seen <= {"integer"}:
        return Meaning("bigint")
    if seen <= _WHOLE and not context.is_among([context.roles.outcome]):
        return Meaning("text")  # a double would round them
    if seen <= NUMBERS:
        return _number(values, context)
    if seen == {"yes", "no"} or (seen <= {"yes", "no"} and not has_na):  # NO, NA may be countries
        return Meaning("boolean")
    if seen <= {"date", "timestamp"}:
        return Meaning("timestamp" if "timestamp" in seen else "date")
    if seen <= {"instant"}:
        return Meaning("timestamptz")
    if seen <= _LOCAL_DATES and not context.is_among(context.roles.categorical):
        return _local_date(values)
    return Meaning("text")


def _number(values: Shapes, context: Context) -> Meaning:
    proofs = {
        mark: values[s].example for mark, s in ((".", "point"), (",", "comma")) if s in values
    }
    unsure = values.get("comma_or_thousands")
    if context.has_commas:
        unsure = unsure or values.get("point_or_thousands")
    asked = context.roles.decimal
    if asked and (others := [text for mark, text in proofs.items() if mark != asked]):
        problem = f"{others[0]!r}, but decimal is {asked!r}. Change one or the other."
    elif len(proofs) > 1:
        problem = f"both {proofs['.']!r} and {proofs[',']!r}. Use one decimal mark throughout."
    elif unsure and not asked and not proofs:
        problem = (
            f"{unsure.example!r}, whose separator may mark decimals or thousands. "
            "Set decimal to the file's decimal mark, '.' or ','."
        )
    else:
        return Meaning("double", decimal=asked or next(iter(proofs), "."))
    is_category = context.is_among(context.roles.categorical)
    return Meaning("text", problem=None if is_category else problem)


def _local_date(values: Shapes) -> Meaning:
    if ("day_first" in values) != ("month_first" in values):
        return Meaning("date", order="day_first" if "day_first" in values else "month_first")
    return Meaning(
        "text",
        problem=f"{listing(shape.example for shape in values.values())}, which leaves open whether "
        "the day or the month comes first. Write dates as YYYY-MM-DD, or list the column in "
        "categorical to take them as written.",
    )


def _text_problem(shapes: Shapes, values: Shapes, context: Context) -> str | None:
    roles = context.roles
    if "undecoded" in values and not roles.encoding:
        return f"{values['undecoded'].example!r}, which is not UTF-8 text. {SET_ENCODING}"
    if context.is_among([roles.outcome]) and not context.is_among(roles.categorical):
        # Otherwise a short column of amounts would pass for a multi-class outcome.
        amounts = sum(values[name].rows for name in values.keys() & {*NUMBERS, "amount", "code"})
        others = [shape.example for name, shape in values.items() if name not in NUMBERS]
        if roles.positive is None and amounts > sum(shape.rows for shape in values.values()) / 2:
            return (
                f"numbers as text, such as {listing(others)}. Write plain numbers, list any word "
                "for a missing value in na_values, or list the column in categorical if it holds "
                "classes."
            )
    twins = next((shape.twins for shape in values.values()), None)
    if twins and not context.is_among(roles.categorical):
        return (
            f"{listing(twins)}, which may be one category. Spell it one way, or list the column "
            "in categorical if they differ."
        )
    if "na" in shapes and roles.na_values is None:
        return (
            f"{listing(sorted(shapes['na'].markers or ()))}, which may mean a missing value or be "
            "a category. List the words that mean missing in na_values, or make it empty "
            "(--na-values '') if none does."
        )
    return None
