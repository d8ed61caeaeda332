"""What a rule is learned from: units with features, and a reward for each action."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ame_sql.data import limits
from ame_sql.data.levels import Label
from ame_sql.data.roles import reward_columns
from ame_sql.data.units import check_ids, salt
from ame_sql.db.database import Database
from ame_sql.db.values import Column, Kind, Name, Record, Sql, nested
from ame_sql.errors import InputError
from ame_sql.policy.rules import Decision
from ame_sql.settings.policy import PolicyTree, RuleOptions
from ame_sql.sources.source import Source

NO_FOLD = -1


@dataclass(frozen=True)
class Rewards:
    """Rewards as they lie in a table."""

    rows: Name | Sql
    id: Column
    features: Sequence[Column]
    categorical: Collection[str]
    columns: Sequence[Column | None]  # by action; None is a reward of 0
    actions: Sequence[Label]  # what a rule returns
    names: Sequence[str]  # what each action is called
    folds: int
    seed: int
    cluster: Column | None = None  # the units of one share their noise
    notes: Sequence[str] = ()
    needs_clear_gain: bool = False  # for a rule to be preferred to one action for everyone


@dataclass(frozen=True)
class Task:
    """Rewards that were checked, as the query policy/units."""

    units: Sql
    n_units: int
    id_kind: Kind
    is_clustered: bool
    actions: Sequence[Label]
    folds: int
    seed: int
    scale: float  # turns a difference of rewards into whole steps of gain
    min_leaf: int
    threads: int | None

    def least_leaf(self, n_units: int) -> int:
        """`min_leaf` for a part of the units."""
        return max(1, -(-self.min_leaf * int(n_units) // self.n_units))


@dataclass(frozen=True)
class Fitted:
    without: Callable[[int], Decision]  # learns the rule without a fold, or NO_FOLD; in memory
    notes: Sequence[str] = ()
    binned: Sequence[str] = ()
    is_quick: bool = False  # to learn again, beside bringing the units into Python
    suits_threads: bool = False  # each fold may have its own


def read_rewards(source: Source, settings: PolicyTree) -> Rewards:
    db, (id, features, categorical, rewards) = source.db, reward_columns(source, settings)
    used = [*features, *rewards]
    rows = replace(source, numbered_by=used).select([id, *used])
    check_ids(db, rows, id, id.ref)
    actions, names = range(len(rewards)), [column.name for column in rewards]
    return Rewards(
        rows, id, features, categorical, rewards, actions, names, settings.folds, settings.seed
    )


def make_task(db: Database, rewards: Rewards, options: RuleOptions, threads: int | None) -> Task:
    if not 1 <= len(rewards.features) <= limits.COVARIATES:
        raise InputError(
            f"features must name 1 to {limits.COVARIATES:,} columns; it names "
            f"{len(rewards.features):,}."
        )
    if len(rewards.actions) > limits.ACTIONS:
        raise InputError(f"rewards names more than {limits.ACTIONS} actions. Merge some.")
    net = partial(net_rewards, db, rewards.rows, rewards.features, rewards.columns, options)
    units = net(
        id=rewards.id,
        cluster=rewards.cluster,
        salt=salt(rewards.seed),
        folds=rewards.folds,
    )
    found = check_rewards(db, net(), rewards.columns, "rewards")
    if options.min_leaf > found["n_units"]:
        raise InputError(f"min_leaf is more than the {found['n_units']:,} units. Lower it.")
    # As fine as steps can be while a double holds every sum of them exactly.
    exponent = 51 - math.frexp(2 * found["half_widest"] or 1.0)[1] - found["n_units"].bit_length()
    scale = math.ldexp(-1.0 if options.minimize else 1.0, min(exponent, 1000))
    return Task(
        units,
        found["n_units"],
        rewards.id.kind,
        rewards.cluster is not None,
        rewards.actions,
        rewards.folds,
        rewards.seed,
        scale,
        options.min_leaf,
        threads,
    )


def net_rewards(
    db: Database,
    rows: Name | Sql,
    features: Sequence[Column],
    rewards: Sequence[Column | None],
    options: RuleOptions,
    **folding: Any,
) -> Sql:
    """The query policy/units. Its features are the columns `aliased(features)`."""
    cost, count = options.cost, len(rewards)
    costs = [0.0, *[cost] * (count - 1)] if isinstance(cost, float) else cost
    if len(costs) != count:
        raise InputError(
            f"cost has {len(costs)} number(s). Give one for each of the {count} actions."
        )
    units = db.sql(
        "policy/units",
        rows=rows,
        features=features,
        rewards=rewards,
        charges=[-cost if options.minimize else cost for cost in costs],
        **{"id": None} | folding,
    )
    return nested(units)


def aliased(features: Sequence[Column]) -> dict[str, Column]:
    return {c.name: replace(c, ref=Name(f"x{index}")) for index, c in enumerate(features)}


def check_rewards(
    db: Database, units: Sql, columns: Sequence[Column | None], option: str
) -> Record:
    found = db.record("policy/rewards", units=units, actions=columns)
    if not found["n_units"]:
        raise InputError("The source has no rows.")
    for action, column in enumerate(columns):
        if column and (lacking := found[f"lacking{action}"]):
            raise InputError(
                f"{option}: {column.name!r} is NULL, NaN or infinite in {lacking:,} row(s). "
                "Fill it in, or leave those rows out in a query."
            )
        if column:
            limits.check_magnitude(column.name, found[f"largest{action}"])
    return found


def check_folds(folds: NDArray[Any]) -> None:
    """`folds` are those that have units, in any number of copies."""
    if folds.min() == folds.max():
        raise InputError(
            "Every unit is in one fold, so none is left to judge a rule on. It needs more units, "
            "or from a match more groups."
        )
