"""A rule in the user's own terms: an action, a tree of tests, or the sign of a linear score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from ame_sql.data.levels import Label
from ame_sql.db.values import Kind


@dataclass(frozen=True)
class Test:
    """A question about one feature. NULL fails a comparison unless `nulls_pass`, and so does a
    category that was never seen."""

    feature: str
    relation: Literal["<=", "<", "=", "null"]
    value: float | str | None = None
    nulls_pass: bool | None = None  # None where the feature had no NULL to learn from

    @property
    def is_whole(self) -> bool:
        return isinstance(self.value, float) and self.value.is_integer() and abs(self.value) < 2**53


@dataclass(frozen=True)
class Branch:
    test: Test
    yes: Tree
    no: Tree


@dataclass(frozen=True)
class Term:
    """`weight` if the test passes. With no test, `weight * (value - center)`, and 0 for NULL."""

    feature: str
    test: Test | None = None
    center: float = 0.0
    weight: float = 1.0


@dataclass(frozen=True)
class Linear:
    """The second action where the score is above 0, else the first."""

    intercept: float
    terms: Sequence[Term]


Tree = int | Branch  # a leaf is the index of its action
Decision = Tree | Linear


class RuleDetails(TypedDict):
    """What a rule was learned from, and how it fared there."""

    reward: float
    n_units: int
    folds: int
    actions: list[Label]
    names: list[str]  # of the actions, for display
    assigned: list[int]  # the units given each action
    features: dict[str, Kind]  # all that were offered
    binned: list[str]


def features_of(rule: Decision) -> list[str]:
    match rule:
        case Branch(test, yes, no):
            return list(dict.fromkeys([test.feature, *features_of(yes), *features_of(no)]))
        case Linear(_, terms):
            return list(dict.fromkeys(term.feature for term in terms))
    return []
