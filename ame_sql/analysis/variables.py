"""Columns of the source, as the numbers that balance and the outcome models read."""

from collections.abc import Sequence
from dataclasses import dataclass

from ame_sql.data.codebook import Covariate
from ame_sql.data.levels import Label
from ame_sql.data.sample import Floats
from ame_sql.data.transfer import download
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Name, Table


@dataclass(frozen=True)
class Variable:
    """A measure, or with `labels` a category. It is a covariate of `codes` or a plain column."""

    name: str
    table: Name  # has `unit_id`
    covariate: Covariate | None = None
    column: Column | None = None
    labels: Sequence[Label] | None = None  # of the values 1, 2, ...
    texts: Sequence[str] = ()  # a plain column's levels, as the engine prints them
    origin: float = 0.0  # subtracted before squaring, to keep precision
    is_binary: bool = False  # a measure that is 0 or 1
    is_values_of_bins: bool = False  # a measure whose bins are the next variable


def outcome_label(name: object, positive: object) -> str:
    """With its event, if one was named: "lowers renewed" would mislead where that is "no"."""
    return f"{name}" if positive is None else f"{name} = {positive}"


def gather(
    db: Database, units: Name, variables: Sequence[Variable], *, is_for_model: bool = False
) -> Table:
    others = dict.fromkeys(v.table for v in variables if v.table != units)
    return db.create(
        "inference/variables",
        units=units,
        others=list(others),
        variables=variables,
        is_for_model=is_for_model,
    )


def weighted_rows(
    db: Database, units: Name, variables: Sequence[Variable], *, with_outcome: bool
) -> dict[str, Floats]:
    """`group_id`, `treated`, `weight` and v0, v1, ... of each unit that has a weight."""
    table = gather(db, units, variables, is_for_model=True)
    return download(
        db, "inference/rows", table=table, count=len(variables), with_outcome=with_outcome
    )
