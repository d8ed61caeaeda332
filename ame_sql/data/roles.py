"""Which column of the source plays which part."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ame_sql.data import limits
from ame_sql.db.values import Column
from ame_sql.errors import InputError
from ame_sql.settings import Roles
from ame_sql.sources.source import ROW_NUMBER, Source


@dataclass(frozen=True)
class Columns:
    id: Column | None
    treatment: Column
    outcome: Column | None
    covariates: Sequence[Column]
    categorical: frozenset[str]
    keep: Sequence[Column] = ()
    exact: frozenset[str] = frozenset()
    bins: Mapping[Column, Any] | None = None
    numbers: Sequence[Column] = ()  # covariates that keep their values
    listed: frozenset[str] = frozenset()  # those that are not only constraints
    extras: Mapping[str, Column] = field(default_factory=dict)

    @property
    def used(self) -> list[Column]:
        roles = [self.id, self.treatment, self.outcome, *self.covariates, *self.keep]
        return [column for column in [*roles, *self.extras.values()] if column]


def assign_roles(source: Source, roles: Roles) -> Columns:
    def named(option: str, names: Iterable[str]) -> list[Column]:
        return [source.column(name, option) for name in names]

    id_column = find_id(source, roles.id)
    treatment = source.column(roles.treatment, "treatment")
    outcome = source.column(roles.outcome, "outcome") if roles.outcome else None
    extras = {option: source.column(name, option) for option, name in roles.extras().items()}
    taken = distinct_roles({"id": id_column, "treatment": treatment, "outcome": outcome})

    if tuple(roles.covariates) == ("all",):
        others = {*taken, *(column.ref for column in extras.values())}
        listed = named("covariates", (c.name for c in source.columns if c.ref not in others))
    else:
        listed = named("covariates", roles.covariates)
    exact = named("exact", roles.exact)
    excluded = {column.ref for column in named("exclude", roles.exclude)}
    covariates = {column.ref: column for column in listed if column.ref not in excluded}
    listed_names = frozenset(column.name for column in covariates.values())
    for column in named("calipers", roles.limited()):
        covariates.setdefault(column.ref, column)
    for column in exact:
        if column.ref in excluded:
            raise InputError(f"{column.name!r} is in both exact and exclude. Remove it from one.")
        covariates.setdefault(column.ref, column)
    for ref in covariates.keys() & taken.keys():
        name = covariates[ref].name
        raise InputError(f"{name!r} is the {taken[ref]}, so it cannot be among the covariates.")
    if not 1 <= len(covariates) <= limits.COVARIATES:
        raise InputError(
            f"covariates must name 1 to {limits.COVARIATES:,} columns; it names "
            f"{len(covariates):,}."
        )

    categorical = {column.ref for column in named("categorical", roles.categorical)}
    bins = {}
    for name, cuts in (roles.bins or {}).items():
        ref = source.column(name, "bins").ref
        if ref not in covariates:
            raise InputError(f"bins: {name!r} is not among the covariates. Add it there.")
        if ref in categorical:
            raise InputError(f"{name!r} is in both bins and categorical. Remove it from one.")
        bins[covariates[ref]] = cuts
    categorical |= (source.categories & covariates.keys()) - {column.ref for column in bins}
    if roles.reads_numbers:
        categorical |= {column.ref for column in exact} - {column.ref for column in bins}
    as_categories = {*categorical, *(column.ref for column in bins)}
    numbers = [
        column
        for column in covariates.values()
        if roles.reads_numbers
        and (column.is_number or column.is_time)
        and column.ref not in as_categories
    ]
    return Columns(
        id_column,
        treatment,
        outcome,
        list(covariates.values()),
        frozenset(c.name for c in [*covariates.values(), outcome] if c and c.ref in categorical),
        named("keep", roles.keep),
        frozenset(covariates[column.ref].name for column in exact),
        bins,
        numbers,
        listed_names,
        extras,
    )


def find_id(source: Source, name: str | None) -> Column:
    if name:
        return source.column(name, "id")
    if found := source.find("id") or (source.primary_key and source.find(source.primary_key)):
        return found
    if source.is_local:
        return ROW_NUMBER
    raise InputError(
        f"There is no column 'id' or one-column primary key in {source}. "
        "Name a unique, non-null column with id."
    )


def distinct_roles(columns: Mapping[str, Column | None]) -> dict[object, str]:
    taken: dict[object, str] = {}
    for role, column in columns.items():
        if column and taken.setdefault(column.ref, role) != role:
            raise InputError(f"{column.name!r} cannot be both {taken[column.ref]} and {role}.")
    return taken
