"""The levels of a column: its distinct values or its bins, counted in the database."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np

from ame_sql.data import limits
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Sql, Table
from ame_sql.errors import InputError, listing

Label = str | int | float | bool | None

_EPOCH = datetime(1970, 1, 1)
_COMBINATIONS = 1_024
_FETCHED_AT_ONCE = 1_000  # levels of a column; one with more may yet be refused or set aside
_FEW_ROWS = 250_000  # too few to repay a look at them first
_FEW_LEVELS = 12  # as of months, or of ratings from 0 to 10 and "none"
_AMOUNT = re.compile(r"[-+(]?[$€£¥₹]?\s?-?(\d[\d,.]*|\.\d+)([eE][-+]\d+)?\s?[%$€£]?\)?")
_BRACKETS = ("[", "{", "(")  # that open a list, a map or a record, as engines print them
_PADDED = re.compile(r"0\d")
_MIDNIGHT = re.compile(r"^(\d{4}-\d\d-\d\d) 00:00:00$")


@dataclass(frozen=True)
class Bins:
    """Left-closed bins of a number or date column, which keeps its raw values too."""

    cuts: Sequence[float]  # ascending; seconds since 1970 for a date
    is_time: bool
    origin: float  # raw values are stored less this, so that their squares keep their precision
    is_binary: bool = False  # are the raw values all 0 or 1?

    def single(self, cut: float) -> float | None:
        """The 32-bit float that prints as this cut but lies below it, if there is one."""
        single = np.float32(cut) if abs(cut) < 1e38 else np.float32(0)
        return float(single) if float(single) < cut == float(str(single)) else None

    def label(self, index: int) -> str:
        low = "(-inf" if index == 0 else f"[{self.show(self.cuts[index - 1])}"
        return f"{low}, {'inf' if index == len(self.cuts) else self.show(self.cuts[index])})"

    def show(self, cut: float) -> str:
        if self.is_time:
            return str(_EPOCH + timedelta(seconds=cut)).removesuffix(" 00:00:00")
        return repr(cut).removesuffix(".0")


@dataclass(frozen=True)
class Category:
    """A column read as categories: its own values, or its bins."""

    column: Column
    bins: Bins | None = None


@dataclass(frozen=True)
class Level:
    text: str  # as the engine prints it
    label: Label  # as the user knows it, the same on every engine
    rows: int


class Tally:
    """Counts every level in the database, so that sizes can be checked before any is fetched."""

    def __init__(
        self,
        db: Database,
        rows: Name | Sql,
        categories: Sequence[Category],
        select: Callable[[list[Column]], Name | Sql] | None = None,
    ) -> None:
        """`select` gives just some columns of `rows`, so that no team pays to plan for them all."""
        self._db, self._categories = db, categories
        self._indices = {category.column: index for index, category in enumerate(categories)}
        teams = [
            (team, select([categories[index].column for index in team]) if select else rows)
            for team in _teams(db, rows, categories)
        ]
        self._table = db.create("data/levels", categories=categories, teams=teams)
        self._sizes = {row["ordinal"]: row for row in db.records("data/sizes", levels=self._table)}
        self._fetched: dict[int, list[Level]] = {}

    @property
    def rows(self) -> int:
        return int(self._sizes[0]["n_rows"]) if self._sizes else 0

    def distinct(self, column: Column) -> int:
        return int(self._sizes[self._indices[column]]["n_levels"])

    def present(self, column: Column) -> int:
        return int(self._sizes[self._indices[column]]["n_present"])

    def examples(self, column: Column, most: int = 6) -> list[Label]:
        """Its most common values."""
        index = self._indices[column]
        found = self._db.records("data/examples", levels=self._table, ordinal=index, most=most)
        return [label_of(Category(column), row["text"]) for row in found]

    def levels(self, column: Column) -> list[Level]:
        """In order of value, text by code point. NULL and NaN are not levels."""
        if (index := self._indices[column]) not in self._fetched:
            few = {at for at, size in self._sizes.items() if size["n_levels"] <= _FETCHED_AT_ONCE}
            self._fetch(sorted({index, *few} - self._fetched.keys()))
        return self._fetched[index]

    def _fetch(self, indices: Sequence[int]) -> None:
        self._fetched |= {index: [] for index in indices}
        for row in self._db.records("data/dictionary", levels=self._table, ordinals=indices):
            label = label_of(self._categories[row["ordinal"]], row["text"])
            if label is not None:
                self._fetched[row["ordinal"]].append(Level(row["text"], label, row["n_rows"]))
        for index in indices:
            category, levels = self._categories[index], self._fetched[index]
            is_number = category.bins or category.column.is_number
            levels.sort(key=lambda level: Decimal(level.text) if is_number else level.text)


def _teams(db: Database, rows: Name | Sql, categories: Sequence[Category]) -> list[list[int]]:
    """Neighbouring columns that seem to have few combinations, so that one scan can count them."""
    indices = list(range(len(categories)))
    if len(indices) <= 2 or (isinstance(rows, Table) and rows.rows < _FEW_ROWS):
        return [indices[start : start + 2] for start in indices[::2]]
    teams: list[list[int]] = []
    combinations = math.inf
    seen = db.records("data/variety", rows=rows, categories=categories)
    for index in indices:
        size = max(3, seen[index]["n_levels"] + 1 if seen else 0)
        if (combinations := combinations * size) > _COMBINATIONS:
            teams.append([])
            combinations = size
        teams[-1].append(index)
    return teams


def label_of(category: Category, text: str) -> Label:
    if category.bins:
        return category.bins.label(int(text))
    if category.column.kind == "boolean":
        return text == "true"
    if not category.column.is_number:
        return text
    value = Decimal(text)
    if value.is_nan():
        return None
    if value.is_infinite():
        return str(math.copysign(math.inf, value))
    return int(value) if value == value.to_integral_value() else float(value)


def check_not_amounts(column: Column, labels: Collection[Label]) -> None:
    """Refuse a text column whose many values are numbers with a symbol, or beside a stray word.

    Digits alone, or with leading zeros, are taken for codes.
    """
    if column.kind != "text" or len(labels) <= _FEW_LEVELS:
        return
    texts = sorted(filter(None, (str(label).strip() for label in labels)))
    words = [text for text in texts if not _AMOUNT.fullmatch(text)]
    if len(words) > len(texts) / 5 or any(map(_PADDED.match, texts)):
        return
    if cells := words or [text for text in texts if not text.isdigit()]:
        raise InputError(
            f"{column.name!r} holds numbers as text, because of cells such as "
            f"{listing(cells, 3)}, so each value would be a category. Make it a number column, "
            "list it in categorical, or leave it out with exclude.",
            **{"exclude" if len(labels) > limits.LEVELS_UNASKED else "categorical": [column.name]},
        )


def looks_unique(tally: Tally, column: Column) -> bool:
    """As free text or an id does."""
    return tally.distinct(column) > max(limits.LEVELS_UNASKED, tally.present(column) / 2)


def why_unfit(tally: Tally, column: Column) -> str | None:
    """Why a column that 'all' names cannot be a category."""
    if column.is_number or column.is_time:
        return None
    if column.kind == "other" and any(str(v).startswith(_BRACKETS) for v in tally.examples(column)):
        return "nested values"
    if looks_unique(tally, column):
        check_not_amounts(column, tally.examples(column, _FETCHED_AT_ONCE))  # those may confound
        return "free text or ids"
    return "having too many levels" if tally.distinct(column) > limits.LEVELS else None


def aside_notes(reasons: Mapping[Column, str]) -> list[str]:
    return [
        f"Set aside as {reason}: {listing((c.name for c in reasons if reasons[c] == reason), 10)}."
        for reason in dict.fromkeys(reasons.values())
    ]


def subgroup_labels(column: Column, texts: Collection[str]) -> dict[str, Label]:
    """The label of each text that is a value of a column given as `by`, in order of value."""
    check_subgroups(column.name, len(texts))
    labels = {text: label_of(Category(column), text) for text in texts}
    known = [text for text in texts if labels[text] is not None]
    return {text: labels[text] for text in sorted(known, key=float if column.is_number else str)}


def check_subgroups(by: str, count: int) -> None:
    if count > limits.SUBGROUPS:
        raise InputError(f"by: {by!r} has over {limits.SUBGROUPS:,} values. Give a coarser column.")


def spelling(label: object) -> str:
    """What a value has in common across types: 1, 1.0, '1' and True, or a date and its midnight."""
    if hasattr(label, "item"):
        label = label.item()
    if isinstance(label, bool) or (isinstance(label, float) and label.is_integer()):
        return str(int(label))
    return _MIDNIGHT.sub(r"\1", str(label))
