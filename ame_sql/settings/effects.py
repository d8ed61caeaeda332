"""The questions that can be asked of one match."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ame_sql.errors import InputError
from ame_sql.settings.common import SOURCE, MissingOutcome
from ame_sql.settings.options import (
    CHOICE,
    FLAG,
    NAME,
    NAMES,
    Cleaned,
    OptionalNames,
    Options,
    mapping,
    option,
)

MOST_SEGMENT_COLUMNS = 5
MOST_OUTCOMES = 100


def _pair(value: Any) -> Any:
    return value.split("/") if isinstance(value, str) else value


def _is_pair(value: Any) -> bool:
    pair = _pair(value)
    return isinstance(pair, list | tuple) and len(pair) == 2 and all(map(NAME.accepts, pair))


RATIOS = replace(
    mapping(
        "a mapping of each ratio's name to its numerator and denominator",
        _is_pair,
        lambda value: tuple(_pair(value)),
    ),
    metavar="NAME=COLUMN/COLUMN,...",
)
Ratios = Cleaned[Mapping[str, Sequence[str]] | None, Mapping[str, Sequence[str]] | None]


class Questions(Options):
    """The outcomes, ratios and segments to estimate effects for."""

    by: OptionalNames = option(
        NAMES,
        "Columns whose values, crossed, make the segments; or 'iteration'.",
        default=None,
        kw_only=False,
    )
    outcomes: OptionalNames = option(
        NAMES,
        "Number or yes/no columns. Default: the match's own, unless ratios are given.",
        default=None,
    )
    ratios: Ratios = option(
        RATIOS, "By name, a numerator and a denominator, such as spend and orders.", default=None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.by or ()) > MOST_SEGMENT_COLUMNS:
            raise InputError(f"by names over {MOST_SEGMENT_COLUMNS} columns. Name fewer.")
        if len(self.outcomes or ()) + len(self.ratios or ()) > MOST_OUTCOMES:
            raise InputError(
                f"outcomes and ratios name over {MOST_OUTCOMES}. Ask for fewer at once."
            )


class Routine(Questions):
    """What a job or a command does around a match."""

    history: str | None = option(
        NAME, "A [schema.]table to append each run's effects to.", default=None
    )
    extend: bool = option(
        FLAG, "If into holds a match, extend that to the new rows. Else match.", default=False
    )

    @property
    def asks(self) -> bool:
        """Does it ask for more than the stored effects?"""
        return bool(self.by or self.outcomes or self.ratios)


class Effects(Questions):
    """The effects of a match, overall or by segment, on its own outcome or on others."""

    source: Any | None = option(
        SOURCE, "A table, query, file or frame with the id and the outcomes.", default=None
    )
    missing_outcome: MissingOutcome | None = option(
        CHOICE,
        "What a NULL outcome, or no row in source, means. Default: as in the match.",
        default=None,
    )
    into: str | None = option(NAME, "A [schema.]table to store the rows in, too.", default=None)
