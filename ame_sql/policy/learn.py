"""Learn a rule from all the units, and value it on units that it did not see."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING

from ame_sql.data.raw import RawColumn, describe, with_bins
from ame_sql.db.connect import opened
from ame_sql.db.database import Database
from ame_sql.db.duck import DuckDB, local_duckdb
from ame_sql.db.values import Column, Record, nested
from ame_sql.errors import InputError, listing, require
from ame_sql.estimation.intervals import ESTIMATE, estimate
from ame_sql.policy.rules import Decision, RuleDetails
from ame_sql.policy.task import NO_FOLD, Fitted, Rewards, Task, aliased, make_task
from ame_sql.settings import Limits
from ame_sql.settings.policy import RuleOptions
from ame_sql.threads import in_threads

if TYPE_CHECKING:
    import pandas as pd


log = logging.getLogger("ame_sql.progress")

_FEW_NUMBERS = 1_000_000  # one copy of so few is quicker than a statement for each feature
_MOST_HELD = 10_000_000  # numbers that a rule keeps, to be valued only if it is asked
_CLEAR_GAIN = 1.645  # standard errors: a one-sided test at 5%
_DEPTHS = {"tree": 2, "cart": 6, "lasso": 0}
_LEVEL = [name for name in ESTIMATE if name != "p_value"]
_GAIN = {"gain" if name == "estimate" else f"gain_{name}": name for name in ESTIMATE}
VALUE_COLUMNS = {"policy": str, **dict.fromkeys([*_LEVEL, *_GAIN], float)}


@dataclass(frozen=True)
class Learned:
    rule: Decision
    details: RuleDetails
    value: Callable[[], Sequence[Record]]  # needs no connection
    notes: Sequence[str]


def learn(
    db: Database,
    rewards: Rewards,
    options: RuleOptions,
    method: str,
    depth: int | None,
    limits: Limits | None,
) -> Learned:
    if method != "tree" and len(rewards.actions) > 2:
        raise InputError(f"The method {method!r} chooses between two actions. Use 'tree'.")
    limits = limits or Limits()
    task, columns = make_task(db, rewards, options, limits.threads), aliased(rewards.features)
    numbers = task.n_units * (len(columns) + len(task.actions))
    is_small = numbers <= _FEW_NUMBERS
    if is_small and isinstance(db, DuckDB):  # it plans the folds' hash more slowly than it copies
        copy = db.create("policy/copy", task=task)
        task = replace(task, units=nested(db.sql("db/all", relation=copy)))
    hold = partial(db.frame, "policy/held", task=task, columns=list(columns.values()))
    held = hold() if is_small else None
    features = describe(db, task.units, list(columns.values()), rewards.categorical, held)
    features = with_bins(db, task.units, features, options.bins)
    fitted = _fit(db, task, features, method, depth or _DEPTHS[method])
    if rewards.needs_clear_gain:
        fitted = _unless_by_chance(db, task, fitted, columns, rewards.names, options.minimize)

    log.info("Finding the rule")
    rule = fitted.without(NO_FOLD)
    earned = db.records("policy/earned", task=task, rule=rule, columns=columns)
    assigned = {row["given"]: row["n_units"] for row in earned}
    details: RuleDetails = {
        "reward": math.fsum(row["reward"] for row in earned),
        "n_units": task.n_units,
        "folds": task.folds,
        "actions": list(rewards.actions),
        "names": list(rewards.names),
        "assigned": [assigned.get(action, 0) for action in range(len(task.actions))],
        "features": {column.name: column.kind for column in rewards.features},
        "binned": list(fitted.binned),
    }
    notes = [*rewards.notes, *fitted.notes]
    if fitted.binned:
        asked = {feature.name for feature in features if feature.bins}
        why = "" if asked == {*fitted.binned} else ", since the table is too large to search whole"
        notes.append(
            f"Binned {listing(fitted.binned, 10)}{why}: the rule splits only at the bins' edges."
        )
    if rewards.needs_clear_gain or (held is None and (fitted.is_quick or numbers > _MOST_HELD)):
        value = value_of(db, task, fitted, columns, rewards.names)
        return Learned(rule, details, lambda: value, notes)
    held = hold() if held is None else held
    later = partial(value_of_held, held, limits, task, fitted, columns, rewards.names)
    return Learned(rule, details, later, notes)


def _fit(
    db: Database, task: Task, features: Sequence[RawColumn], method: str, depth: int
) -> Fitted:
    if method == "tree":
        require("policy", "An optimal tree", "numba")
        from ame_sql.policy.optimal import optimal_trees

        return optimal_trees(db, task, features, depth)
    from ame_sql.policy.classifiers import lasso_rules, pruned_trees

    if method == "cart":
        return pruned_trees(db, task, features, depth)
    return lasso_rules(db, task, features)


def _unless_by_chance(
    db: Database,
    task: Task,
    fitted: Fitted,
    columns: Mapping[str, Column],
    names: Sequence[str],
    minimize: bool,
) -> Fitted:
    """The best action for everyone, unless the rule clearly beats that on held-out units."""
    fitted, sign = replace(fitted, without=cache(fitted.without)), -1 if minimize else 1
    _, *always = value_of(db, task, fitted, columns, names)
    best = max(range(len(always)), key=lambda at: sign * always[at]["estimate"])
    gain, error = sign * always[best]["gain"], always[best]["gain_std_error"]
    if error is None or gain > _CLEAR_GAIN * error:
        return fitted
    note = f"On held-out units, no rule was clearly better than {always[best]['policy']!r}."
    return Fitted(lambda _: best, [note])


def value_of(
    db: Database, task: Task, fitted: Fitted, columns: Mapping[str, Column], names: Sequence[str]
) -> list[Record]:
    """Held-out values: the rule's, then each action's for everyone, with the rule's gain on it."""
    held_out, threads = [], task.threads if fitted.suits_threads else 1
    log.info("Valuing the rule", extra={"share": 0})
    for rule in in_threads(fitted.without, range(task.folds), threads):
        held_out.append(rule)
        log.info("Valuing the rule", extra={"share": len(held_out) / task.folds})
    found = db.record("policy/value", task=task, held_out=held_out, columns=columns)

    def row(policy: str, level: str, gain: Record) -> Record:
        own = estimate(found, level)
        gains = {column: gain.get(name) for column, name in _GAIN.items()}
        return {"policy": policy, **{name: own[name] for name in _LEVEL}, **gains}

    usual = {"control": "treat none", "treat": "treat all"} if names[1] == "treat" else {}
    return [row("rule", "rule", {})] + [
        row(usual.get(name, f"always {name}"), f"always{at}", estimate(found, f"gain{at}"))
        for at, name in enumerate(names)
    ]


def value_of_held(
    held: pd.DataFrame,
    limits: Limits,
    task: Task,
    fitted: Fitted,
    columns: Mapping[str, Column],
    names: Sequence[str],
) -> list[Record]:
    """The same from the rows of policy/held, whatever has since become of their source."""
    read = {
        name: replace(column, kind="float" if column.is_number or column.is_time else "text")
        for name, column in columns.items()
    }
    with opened(None) as db, db.work(limits):
        local_duckdb(db).type_objects_by_every_row()
        units = db.sql("db/all", relation=local_duckdb(db).register(held))
        return value_of(db, replace(task, units=nested(units)), fitted, read, names)
