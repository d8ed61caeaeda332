"""What any method hands to the analysis and the stored result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ame_sql.data.units import Arms
from ame_sql.db.values import Record, Sql


class Stop(NamedTuple):
    reason: str
    detail: str


class Round(NamedTuple):
    dropped: frozenset[str]  # the covariates that its groups need not agree on
    pe: float | None = None
    bf: float | None = None
    matched: Arms | None = None  # None in a method of one round, which matched everyone who is


@dataclass(frozen=True)
class Matching:
    """`links` has a row for each unit in each of its groups, and one for a unit in none.

    Besides the unit's own columns (`passed_on` in macros/units.sql) it has `iteration`, `is_main`
    and the group's key g0, g1, ...: first the words of the values it shares, then any other
    number that tells it apart.
    """

    links: Sql
    key: Sequence[int]
    rounds: Sequence[Round]
    stop: Stop
    overlapping: bool  # can a unit be in several groups?
    estimands: Sequence[str] = ("ATT", "ATE", "ATC")
    has_distance: bool = False  # do the links have `score`, `distance` and `is_trimmed`?
    labels: Sql | None = None  # for each last number of the key, a further shared `value` as JSON
    notes: Sequence[str] = ()
    details: Record = field(default_factory=dict)

    @property
    def loose(self) -> frozenset[str]:
        """The covariates on which some group's units may differ."""
        fruitful = (each for each in self.rounds if each.matched is None or any(each.matched))
        return frozenset().union(*(each.dropped for each in fruitful))
